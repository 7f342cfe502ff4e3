//! The examples in the reference pages.

use std::fs;

use test_support::{Run, gocryptfs_program};

use super::scene::{LETTER, Scene, scenes};

scenes! {
    volumes: "docs/volumes.md",
    sessions: "docs/access.md#who-has-the-key",
    on_timeout: "docs/access.md#by-the-clock",
    grants: "docs/access.md#grants",
    check: "docs/check.md",
    containers: "docs/containers.md",
    status: "docs/commands.md",
    units: "docs/fstab-and-systemd.md",
    gocryptfs: "docs/gocryptfs.md",
    keys: "docs/keys.md",
    several_keys: "docs/several-keys.md",
    conflicts: "docs/sync.md",
    without_a_mount: "docs/without-a-mount.md",
}

fn containers(scene: &mut Scene) {
    scene.through("cryptfs mount /home");
    scene.write_letter("ann", "~/Work");
    scene.through("cryptfs unmount /home");
    scene.assert_sealed("ann", "~/Box");
    scene.rest();
    scene.assert_letter("ann", "~/Restored");
}

const CONFLICT: &str = ".sync-conflict-20260102-030405-ABCDEFG";

/// Has gocryptfs make Ann's `~/Vault`, and gives the command with which it mounts.
pub fn with_gocryptfs_volume(scene: &mut Scene) -> String {
    let sandbox = scene.sandbox().clone();
    let volume = sandbox.gocryptfs_volume("home/ann/Vault", "");
    sandbox.command("chown").args(["-R", "ann:ann"]).arg(volume.lower()).succeeds();
    let words = volume.init_output().split(|it: char| !it.is_ascii_hexdigit() && it != '-');
    scene.person.recovery_key = words.filter(|word| word.len() >= 35).collect();
    format!(
        "{} -q -nosyslog -passfile {}",
        gocryptfs_program().display(),
        sandbox.passphrase_file().display()
    )
}

/// The stored path of a clear one, from the volume's root.
fn stored(scene: &mut Scene, volume: &str, path: &str) -> String {
    scene.sh("ann", &format!("cryptfs locate {volume} {path}")).lines().last().unwrap().into()
}

fn sessions(scene: &mut Scene) {
    scene.with_volume();
    scene.through("--scope session");
    scene.assert_letter("ann", "~/Clear");
    let _first = scene.take_terminal("ann");
    scene.fails("ann", "cat ~/Clear/papers/letter.txt", "Permission denied");
    scene.through("cryptfs unlock");
    scene.assert_letter("ann", "~/Clear");
    scene.through("cryptfs lock");
    scene.fails("ann", "cat ~/Clear/papers/letter.txt", "Required key not available");
    scene.rest();
    assert!(scene.sh("ann", "cryptfs cat ~/Vault notes").ends_with("typed in vim"));
}

fn on_timeout(scene: &mut Scene) {
    scene.with_volume();
    scene.fill("8h", "1s");
    scene.rest();
    scene.sh("ann", "until test -s ~/asked && test -e ~/Clear/papers; do sleep 0.05; done");
    scene.sh("ann", "grep -x 'Passphrase for .*/ann/Clear' ~/asked");
}

fn grants(scene: &mut Scene) {
    fs::write("/etc/fuse.conf", "user_allow_other\n").unwrap();
    scene.sh("root", "install -d -o ann /srv/clear");
    scene.with_volume();
    scene.before("cryptfs grant");
    scene.fails("bob", "ls /srv/clear", "Permission denied");
    scene.before("cryptfs revoke");
    scene.assert_letter("bob", "/srv/clear");
    scene.rest();
    scene.fails("bob", "cat /srv/clear/papers/letter.txt", "Permission denied");
}

fn check(scene: &mut Scene) {
    scene.with_view();
    scene.sh("ann", "seq 5000 > ~/Clear/papers/letter.odt && cryptfs unmount ~/Clear");
    let file = stored(scene, "~/Vault", "papers/letter.odt");
    scene.sh("ann", &format!("echo some damage | dd of=Vault/{file} bs=1 seek=5000 conv=notrunc"));
    scene.fill("4kq…/Zt0…", &file);
    scene.vary("Checked ", ", 0 zero pages");
}

fn status(scene: &mut Scene) {
    scene.sh("ann", "cryptfs mount --init --cipher aegis-256 --idle 15m ~/Dropbox/Vault ~/Clear");
    scene.write_letter("ann", "~/Clear");
    scene.vary("\"pid\":", ",");
    scene.vary("longest\n", "68.9 ms");
    scene.fill("68.9 ms", "");
}

fn volumes(scene: &mut Scene) {
    scene.sh("ann", "cryptfs init ~/Dropbox/Vault");
    scene.rest();
    assert!(scene.sh("ann", "cryptfs status work").contains("after 30m without use"));
}

fn units(scene: &mut Scene) {
    scene.with_volume();
    scene.rest();
    // As the unit's ExecStart.
    scene.sh("ann", "(cd ~/.config/cryptfs && cryptfs open --ask-systemd vault)");
    scene.assert_letter("ann", "~/Clear");
}

fn gocryptfs(scene: &mut Scene) {
    with_gocryptfs_volume(scene);
    scene.sh("ann", "cp Vault/gocryptfs.conf vault.conf");
    scene.through_warning("cryptfs mount", "is a gocryptfs volume");
    scene.write_letter("ann", "~/Clear");
    for way in ["--header", "--recovery-key"] {
        scene.sh("ann", "cryptfs unmount ~/Clear");
        scene.through_warning(way, "is a gocryptfs volume");
        scene.assert_letter("ann", "~/Clear");
    }
    scene.sh("ann", "cryptfs unmount ~/Clear");
    scene.through("cryptfs check");

    let letter = stored(scene, "~/Vault", "papers/letter.txt");
    scene.fill("FOLDER/ENTRY", &letter);
    scene.through("hidden=");
    scene.sh("ann", r#"rm "${hidden%/*}/gocryptfs.diriv" && cryptfs mount ~/Vault ~/Clear"#);
    scene.sh("ann", "! ls ~/Clear/papers");
    scene.rest();
    scene.sh("ann", "cryptfs mount ~/Vault ~/Clear");
    assert_eq!(scene.sh("ann", "cat ~/Clear/rescued-*"), LETTER);
}

fn keys(scene: &mut Scene) {
    scene.with_volume();
    scene.sh("ann", "for name in ann bob cy; do ssh-keygen -q -t ed25519 -N '' -f $name; done");
    scene.sh("root", "install -D -o bob -m 600 /home/ann/bob /home/bob/.ssh/id_ed25519");
    assert!(scene.through("key list").contains("bob"));
    scene.sh("root", "cp -a /home/ann/Vault /home/bob/ && chown -R bob /home/bob/Vault");
    scene.through("--identity");
    scene.assert_letter("bob", "~/Clear");
    scene.through("rekey");
    scene.fails("ann", "cryptfs ls ~/Vault --identity bob", "cryptfs: error: ");

    scene.through("--threshold");
    scene.fails("ann", "cryptfs ls ~/Vault --identity cy", "cryptfs: error: ");
    scene.through("--identity");
    scene.assert_letter("ann", "~/Clear");

    // The listing is of a new volume whose only slot is Bob's age key.
    let key = age::pq::Identity::generate();
    let secret = age::secrecy::ExposeSecret::expose_secret(&key.to_string()).to_owned();
    scene.sh("ann", &format!("cryptfs unmount ~/Clear && rm -r ~/Vault && echo {secret} > bob"));
    scene.sh("ann", "cryptfs init ~/Vault");
    scene.sh("ann", &format!("cryptfs key add ~/Vault --label bob --recipient {}", key.to_public()));
    scene.sh("ann", "cryptfs key remove ~/Vault --label passphrase --identity bob");
    scene.fill("--json --verify", "--json --verify --identity bob");
    for field in ["\n  \"fingerprint\": \"", "     \"fingerprint\": \"", "\"age1", "\"volume_id\": \""] {
        scene.vary(field, "\"");
    }
}

fn several_keys(scene: &mut Scene) {
    scene.before("cryptfs check");
    scene.write_letter("ann", "~/Work");
    assert_eq!(scene.sh("ann", "ls ~/Private"), "");
    scene.through_warning("cryptfs check", "mounted");
    scene.rest();
    scene.write_letter("bob", "~/Clear");
    assert_eq!(scene.sh("ann", "ls ~/Clear"), "");
    scene.fails("ann", "rm -f /srv/vault/cryptfs.bob.toml", "Operation not permitted");
}

fn conflicts(scene: &mut Scene) {
    scene.sh("ann", "cryptfs mount --init ~/Sync/Vault ~/Clear");
    scene.sh("ann", "mkdir Clear/papers && echo one > Clear/papers/report.txt && cryptfs unmount ~/Clear");
    let file = stored(scene, "~/Sync/Vault", "papers/report.txt");
    scene.sh("ann", &format!("cp Sync/Vault/{file} Sync/Vault/{file}{CONFLICT}"));
    scene.fill("4kq…/Zt0…", &file);
    scene.vary("report.conflict-", ".txt");
    scene.through("cryptfs check");

    scene.sh("ann", "cp -a Sync/Vault other && head -c 32 /dev/urandom > bob");
    scene.sh("ann", "cryptfs key add other --label bob --new-key-file bob");
    scene.sh("ann", &format!("cp other/cryptfs.toml Sync/Vault/cryptfs{CONFLICT}.toml"));
    scene.rest();
    scene.sh("ann", "cryptfs ls ~/Sync/Vault --key-file bob");
}

fn without_a_mount(scene: &mut Scene) {
    scene.write_letter("ann", "~/Documents");
    scene.sh("ann", "cryptfs encrypt ~/Documents");
    let file = stored(scene, "~/Documents", "papers/letter.txt");
    scene.sh(
        "ann",
        &format!("mkdir restored && cp Documents/{file} restored/ && cp Documents/cryptfs.toml ."),
    );
    scene.fill("8mQz…", file.rsplit('/').next().unwrap());
    assert!(scene.through("cryptfs ls").contains("letter.txt"));
    assert!(scene.through("cryptfs cat").contains(LETTER));
    scene.rest();
    assert_eq!(scene.sh("ann", "cat out/letter.txt"), LETTER);
}
