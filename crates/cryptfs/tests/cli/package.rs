//! The Debian package, installed with dpkg on a copy of the machine that only the test sees.
//!
//! It is made of this build's files, unless `CRYPTFS_TEST_PACKAGE` names one that `scripts/package` has built.

use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::{env, fs};

use rustix::mount::{MountFlags, mount, mount_bind};
use test_support::{MOUNT_NEW, Outcome, PASSPHRASE, Run, Shell, User, as_root, require_tool, skip, suite};

const ASSEMBLE: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../../dist/debian/assemble");
const STACKS: [&str; 4] = ["auth", "session", "session-noninteractive", "password"];
const SLEEP_UNIT: &str = "cryptfs-lock-before-sleep.service";

fn package(root: &Shell) -> PathBuf {
    if let Some(built) = env::var_os("CRYPTFS_TEST_PACKAGE") {
        return built.into();
    }
    let module = env::current_exe().unwrap().with_file_name("libpam_cryptfs.so");
    // Only scripts/package builds the real page, which takes minutes.
    root.write("page.html", "<title>Cryptfs Reader</title>");
    let mut assemble = root.sandbox.command(ASSEMBLE);
    assemble.args([root.path(""), root.sandbox.binary(), module, root.path("page.html"), "/dev/null".into()]);
    assemble.env("DPKG_DEB_COMPRESSOR_TYPE", "none").succeeds().trim_end().into()
}

/// From here on, changes to the system's folders land in memory, and no service can be reached.
fn copy_machine(root: &Shell) {
    if !Path::new("/sbin").is_symlink() {
        skip("/sbin, /bin and /lib are not links into /usr");
    }
    let layers = root.sandbox.tmpfs("layers", 512);
    for folder in ["etc", "usr", "var"] {
        let [upper, work] = ["upper", "work"].map(|name| root.sandbox.folder(layers.join(folder).join(name)));
        let options = format!("lowerdir=/{folder},upperdir={},workdir={}", upper.display(), work.display());
        let options = std::ffi::CString::new(options).unwrap();
        if let Err(error) = mount("overlay", format!("/{folder}"), "overlay", MountFlags::empty(), &*options)
        {
            skip(&format!("cannot mount an overlay on /{folder}: {error}"));
        }
    }
    mount_bind(root.sandbox.tmpfs("run", 8), "/run").unwrap();
    mount_bind(root.sandbox.tmpfs("local", 1), "/usr/local/bin").unwrap();
    // Without securityfs, the package loads no AppArmor profile into the machine's kernel.
    if Path::new("/sys/kernel/security").exists() {
        mount_bind(root.sandbox.tmpfs("security", 1), "/sys/kernel/security").unwrap();
    }
    fs::write("/etc/pam.d/cryptfs-test", "@include common-auth\n@include common-session\n").unwrap();
    assert!(layers.join("etc/upper/pam.d/cryptfs-test").exists(), "these are the machine's own logins");
    // Rebuilding the index of every man page takes long.
    let _ = fs::remove_file("/var/lib/man-db/auto-update");
}

fn system(root: &Shell, line: &str) -> Command {
    let mut command = root.program(line);
    command.env("DEBIAN_FRONTEND", "noninteractive");
    command.stdin(fs::File::open(root.sandbox.passphrase_file()).unwrap());
    command
}

fn stack(name: &str) -> String {
    fs::read_to_string(format!("/etc/pam.d/common-{name}")).unwrap()
}

fn has_our_line() -> [bool; 4] {
    STACKS.map(|name| stack(name).contains("pam_cryptfs.so"))
}

fn mounts_through_the_helper(root: &Shell) {
    system(root, "cryptfs init lower --kdf-cost low").succeeds();
    fs::create_dir(root.path("view")).unwrap();
    for kind in ["cryptfs", "fuse.cryptfs"] {
        system(root, &format!("mount -t {kind}")).args([root.path("lower"), root.path("view")]).succeeds();
        root.write(format!("view/{kind}"), "kept");
        system(root, "cryptfs unmount view").succeeds();
    }
}

fn has_pages_and_completions(root: &Shell) {
    let page = root.program("zcat /usr/share/man/man1/cryptfs-key-add.1.gz").succeeds();
    assert!(page.contains(r"\-\-recipient"), "{page}");
    assert!(
        root.program("zcat /usr/share/man/man1/cryptfs-run.1.gz")
            .succeeds()
            .contains(r"<DIR> \-\- <COMMAND>")
    );
    let complete = |words: &str| {
        let script = format!(
            r#". /usr/share/bash-completion/completions/cryptfs; COMP_WORDS=({words})
            COMP_CWORD=$((${{#COMP_WORDS[@]}} - 1)); _cryptfs_or_path cryptfs "${{COMP_WORDS[-1]}}" "${{COMP_WORDS[-2]}}"
            echo "${{COMPREPLY[@]}}""#
        );
        root.program("bash -c").arg(script).succeeds()
    };
    assert_eq!(complete("cryptfs unl"), "unlock\n");
    assert_eq!(complete("cryptfs mount --scope s"), "session\n");
    for words in ["cryptfs unmount ''", "cryptfs mount --header lo"] {
        assert_eq!(complete(words), "\n", "paths are left to bash");
    }
    assert_eq!(complete("cryptfs lock --lo"), "\n", "hidden flags stay hidden");
    for path in ["zsh/vendor-completions/_cryptfs", "fish/vendor_completions.d/cryptfs.fish"] {
        let script = fs::read_to_string(Path::new("/usr/share").join(path)).unwrap();
        assert!(script.contains("show-recovery") && !script.contains("unlock-for-run"), "{path}");
    }
}

fn unlocks_at_login_once_chosen(root: &Shell) {
    // Stands for pam_systemd's profile, which the machine may lack. Only the name and priority matter.
    let profile = "Name: systemd\nDefault: yes\nPriority: 0\nSession-Type: Additional\nSession:\n\t\
                   optional pam_permit.so systemd-stand-in\n";
    fs::write("/usr/share/pam-configs/systemd", profile).unwrap();
    let comes_first = || {
        let place = |word| stack("session").find(word).unwrap();
        place("pam_cryptfs.so") < place("systemd-stand-in")
    };
    system(root, "pam-auth-update --enable systemd cryptfs").succeeds();
    assert_eq!((has_our_line(), comes_first()), ([true, true, false, true], false));
    system(root, "pam-auth-update --enable cryptfs-home").succeeds();
    assert!(comes_first() && stack("session").matches("pam_cryptfs.so").count() == 1);
    system(root, "pam-auth-update --disable cryptfs-home --enable cryptfs").succeeds();
    assert!(!comes_first());

    let (user, home) = (User::nobody(), root.as_user(|shell| shell.path("")));
    root.program(&format!("useradd -o -u {} -g {} ann -d", user.uid, user.gid)).arg(&home).succeeds();
    root.write("account", format!("ann:{PASSPHRASE}\n"));
    root.program("chpasswd -c SHA512").stdin(fs::File::open(root.path("account")).unwrap()).succeeds();
    root.as_user(|shell| {
        shell.ok("init Vault --kdf-cost low");
        shell.write(".config/cryptfs/login.toml", "[[volume]]\ndir = '~/Vault'\nview = '~/Clear'\n");
    });
    let login = Outcome::of(&mut system(root, "pamtester cryptfs-test ann authenticate open_session"));
    assert!(test_support::is_mounted(home.join("Clear")), "{login:#?}");
    root.as_user(|shell| shell.ok("unmount Clear"));
}

#[test]
fn it_installs_works_and_purges_cleanly() {
    as_root(|root| {
        for tool in ["dpkg-shlibdeps", "pam-auth-update", "pamtester", "systemctl"] {
            require_tool(tool);
        }
        let package = package(root);
        copy_machine(root);
        system(root, "dpkg --purge cryptfs").succeeds();
        // Takes over a stack that was edited by hand, as pam-auth-update would ask to.
        system(root, "pam-auth-update --force").succeeds();
        let before = STACKS.map(stack);

        root.program("install -D /dev/null /etc/cryptfs/login/bob.toml").succeeds();
        let installed = Outcome::of(system(root, "dpkg --install").arg(&package));
        assert!(installed.code == Some(0) && installed.stderr.contains("--enable"), "{installed:#?}");
        assert_eq!(STACKS.map(stack), before, "the module is off until chosen");
        let link = Path::new("/etc/systemd/system/sleep.target.wants").join(SLEEP_UNIT);
        assert!(!link.is_symlink());
        root.program("systemctl --root=/ enable").arg(SLEEP_UNIT).succeeds();
        assert!(link.exists());
        mounts_through_the_helper(root);
        has_pages_and_completions(root);
        let reader = fs::read_to_string("/usr/share/cryptfs/cryptfs-reader.html").unwrap();
        assert!(reader.contains("<title>Cryptfs Reader</title>"));
        unlocks_at_login_once_chosen(root);

        system(root, "cryptfs mount lower view").succeeds();
        system(root, "dpkg --install").arg(&package).succeeds();
        assert_eq!(has_our_line(), [true, true, false, true], "an upgrade keeps the choice");
        let files = root.program("dpkg --listfiles cryptfs").succeeds();
        let purged = Outcome::of(&mut system(root, "dpkg --purge cryptfs"));
        assert!(purged.code == Some(0) && purged.stderr.contains("not encrypted"), "{purged:#?}");
        assert_eq!(has_our_line(), [false; 4]);
        let ours = Vec::from_iter(files.lines().filter(|path| path.contains("cryptfs")).map(Path::new));
        assert!(ours.len() > 50);
        assert_eq!(ours.into_iter().chain([&*link]).find(|path| path.symlink_metadata().is_ok()), None);

        root.write("view/late", "a view outlives the package");
        root.ok("unmount view");
        assert_eq!(root.ok("ls lower"), "cryptfs\nfuse.cryptfs\nlate\n");
    });
}

/// Installs one of the packages that `scripts/test` has fetched. A question about a conffile would fail it.
fn install_fetched(root: &Shell, name: &str) {
    let folder = suite("locate/usr/sbin/updatedb.plocate").ancestors().nth(3).unwrap().to_owned();
    let is_it = |path: &PathBuf| path.file_name().unwrap().to_str().unwrap().starts_with(&format!("{name}_"));
    let package = fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path()).find(is_it).unwrap();
    system(root, "dpkg --install --no-triggers").arg(package).stdin(Stdio::null()).succeeds();
}

/// Updates the databases of plocate and GNU locate, and says whether each has the name in the view.
fn indexed(root: &Shell) -> [bool; 2] {
    let top = root.path("").display().to_string();
    let plocate =
        format!("updatedb -l 0 -o plocate.db -U {top} --prunepaths= --prunefs=nfs --prune-bind-mounts=no");
    let gnu = format!(
        "updatedb.findutils --output={top}/gnu.db --localpaths={top} --prunepaths=/none --prunefs=nfs"
    );
    [(plocate, "plocate -d plocate.db plan"), (gnu, "locate.findutils -d gnu.db plan")].map(
        |(update, search)| {
            root.program(&update).succeeds();
            let found = root.program(search).succeeds();
            assert!(found.contains("public-plan"), "{found}");
            found.contains("secret-plan")
        },
    )
}

#[test]
fn it_keeps_a_views_names_from_updatedb() {
    as_root(|root| {
        require_tool("dpkg-shlibdeps");
        let package = package(root);
        copy_machine(root);
        let dpkg = |line: &str| system(root, &format!("dpkg --no-triggers {line}"));
        dpkg("--purge cryptfs plocate locate").succeeds();
        root.ok(MOUNT_NEW);
        root.write("view/secret-plan", "");
        root.ok("mount --init --kdf-cost low --container 64M container [böx]");
        root.write("[böx]/secret-plan", "");
        root.write("public-plan", "");

        dpkg("--install").arg(&package).succeeds();
        assert_eq!(
            root.program("/usr/sbin/updatedb.plocate").succeeds(),
            "",
            "a cron job that was left is quiet"
        );
        for name in ["liburing2", "plocate", "locate"] {
            install_fetched(root, name);
        }
        assert_eq!(indexed(root), [false; 2], "installed after Cryptfs");

        dpkg("--remove cryptfs").succeeds();
        assert_eq!(indexed(root), [true; 2], "the real programs are back");
        dpkg("--install").arg(&package).succeeds();
        assert_eq!(indexed(root), [false; 2], "names that were stored have gone");

        dpkg("--install").arg(&package).succeeds();
        install_fetched(root, "plocate");
        assert_eq!(indexed(root), [false; 2], "after upgrades");
        let changed = dpkg("--verify plocate locate").succeeds();
        assert!(!changed.contains("/etc/") && !changed.contains("bin/"), "{changed}");

        dpkg("--purge cryptfs").succeeds();
        assert_eq!(root.program("dpkg-divert --list *updatedb*").succeeds(), "");
    });
}
