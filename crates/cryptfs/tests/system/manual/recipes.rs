//! The recipes, and the traps that they name.

use test_support::require_tool;

use super::scene::{LETTER, Scene, scenes};

scenes! {
    synced_folder: "docs/recipes.md#a-synced-folder",
    backup_and_restore: "docs/recipes.md#backup-and-restore",
    mirror: "docs/recipes.md#an-encrypted-backup-of-a-clear-folder",
    lost_passphrase: "docs/recipes.md#a-lost-passphrase",
    from_gocryptfs: "docs/recipes.md#coming-from-gocryptfs",
}

/// Does a sync tool's work, from one account's `~/Sync` to another's.
fn carry(scene: &mut Scene, from: &str, to: &str) {
    require_tool("rsync");
    scene.sh("root", &format!("rsync -a --chown {to}:{to} /home/{from}/Sync/ /home/{to}/Sync/"));
}

fn synced_folder(scene: &mut Scene) {
    scene.sh("laptop", "mkdir -p ~/Sync/.stfolder");
    scene.through("--init");
    scene.write_letter("laptop", "~/Clear");
    carry(scene, "laptop", "desktop");
    scene.assert_sealed("desktop", "~/Sync");
    scene.rest();
    scene.assert_letter("desktop", "~/Clear");

    scene.write_letter("desktop", "~/Clear/reply");
    carry(scene, "desktop", "laptop");
    scene.sh("laptop", "until test -e ~/Clear/reply; do sleep 0.01; done");
    scene.assert_letter("laptop", "~/Clear/reply");

    scene.sh("laptop", "cryptfs unmount ~/Clear");
    scene.fails("laptop", "cryptfs mount ~/Sync/Vault ~/Sync/Vault", "Syncthing");
}

fn backup_and_restore(scene: &mut Scene) {
    require_tool("rsync");
    scene.with_view();
    assert!(scene.through("cryptfs check").contains("Checked 1 file"));
    scene.assert_sealed("ann", "/media/backup");

    scene.sh("ann", "rm -r ~/Clear/papers");
    assert!(scene.through("cryptfs ls").contains("papers/letter.txt"));
    scene.through("cryptfs export");
    scene.assert_letter("ann", "~/Clear/restored");

    scene.sh("ann", "cryptfs unmount ~/Clear && rm -rf ~/Vault ~/Clear ~/.local");
    scene.rest();
    scene.assert_letter("ann", "~/Clear");
}

fn mirror(scene: &mut Scene) {
    scene.write_letter("ann", "~/Documents");
    scene.sh("ann", "touch ~/Documents/draft.tmp");
    assert!(scene.through("--dry-run").contains("add    papers/letter.txt"));
    scene.through("--mirror");
    scene.assert_sealed("ann", "/media/backup/Mirror");
    scene.rest();
    scene.assert_letter("ann", "~/Restored");
    scene.sh("ann", "test ! -e ~/Restored/draft.tmp");
}

fn lost_passphrase(scene: &mut Scene) {
    let read = "cryptfs cat ~/Vault papers/letter.txt";
    scene.with_volume();
    scene.sh("ann", "cryptfs mount ~/Vault ~/Vault");
    scene.person.passphrase = "the first one is forgotten";
    scene.fails("ann", "cryptfs unlock ~/Vault", "wrong passphrase");
    scene.through("cryptfs passwd");
    scene.sh("ann", "cryptfs unmount ~/Vault");
    assert!(scene.sh("ann", read).ends_with(LETTER));

    scene.sh("ann", "rm ~/Vault/cryptfs.toml*");
    scene.person.passphrase = "and now the header is gone";
    scene.rest();
    assert!(scene.sh("ann", read).ends_with(LETTER));
}

fn from_gocryptfs(scene: &mut Scene) {
    let gocryptfs = super::reference::with_gocryptfs_volume(scene);
    scene.sh("ann", &format!("mkdir ~/Clear && {gocryptfs} ~/Vault ~/Clear"));
    scene.write_letter("ann", "~/Clear");

    scene.through_warning("cryptfs mount", "is a gocryptfs volume");
    scene.assert_letter("ann", "~/Clear");
    scene.write_letter("ann", "~/Clear/reply");
    scene.through("cryptfs unmount");
    scene.sh("ann", &format!("{gocryptfs} ~/Vault ~/Clear"));
    scene.assert_letter("ann", "~/Clear/reply");
    scene.sh(
        "ann",
        "fusermount3 -u ~/Clear && cp -a ~/Vault /media/backup/old && rm -f /media/backup/old/*.conf",
    );

    scene.rest();
    scene.assert_sealed("ann", "~/Vault");
    scene.assert_letter("ann", "~/Clear");
    scene.assert_letter("ann", "~/Clear/reply");
    let from_backup = "cryptfs cat /media/backup/old papers/letter.txt --header ~/old-vault.conf";
    assert!(scene.sh("ann", from_backup).ends_with(LETTER));
}
