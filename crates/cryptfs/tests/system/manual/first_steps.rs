//! The pages that a new user reads first.

use super::scene::{Scene, scenes};

scenes! {
    getting_started: "docs/getting-started.md",
    readme: "README.md",
}

fn getting_started(scene: &mut Scene) {
    scene.fill("MYa9QJeoi-Kq5x4rOUgONtb-OcDUGiUO6ayCJdefNcQI291HO9W_Wmk", "…");
    scene.write_letter("ann", "~/Documents");
    scene.through("cryptfs close");
    assert_eq!(scene.sh("ann", "ls -A ~/Clear"), "");
    assert!(scene.sh("ann", "cryptfs cat ~/Vault todo.txt --recovery-key").ends_with("\nBuy milk"));

    scene.through("cryptfs encrypt");
    scene.assert_sealed("ann", "~/Documents");
    scene.rest();
    scene.assert_letter("ann", "~/Documents");
}

fn readme(scene: &mut Scene) {
    // What scripts/quickstart leaves.
    scene.with_view();
    scene.write_letter("ann", "~/Documents");
    scene.sh("ann", "ssh-keygen -q -t ed25519 -N '' -f bob");

    assert!(scene.through("cryptfs list").contains("Vault  open"));
    scene.through("cryptfs lock");
    scene.fails("ann", "cat ~/Clear/papers/letter.txt", "Required key not available");
    // The prompt that comes next is the inner shell's.
    scene.through("-- bash");
    scene.assert_letter("ann", "~/Vault");
    scene.sh("ann", "exit");
    scene.assert_sealed("ann", "~/Vault");

    scene.rest();
    scene.assert_sealed("ann", "~/Documents");
    scene.sh("ann", "cryptfs cat ~/Vault papers/letter.txt --identity bob");
}
