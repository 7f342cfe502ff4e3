//! The list as a file that people edit.

use std::ffi::OsStr;
use std::fs;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::symlink;

use test_support::chmod;

use super::*;

fn write_list(shell: &Shell, contents: impl AsRef<[u8]>) {
    shell.write(list_path(shell), contents);
}

fn entry(shell: &Shell) -> String {
    format!(
        "[[volume]]\ndir = '{}'\nview = '{}'\n",
        shell.path("sync/work").display(),
        shell.path("view").display()
    )
}

#[test]
fn comments_and_a_link_outlast_changes() {
    as_user(|shell| {
        shell.ok("init --kdf-cost low sync/work");
        let written = format!("# My volumes\n{}idle = \"1h\" # lunch\n# The end\n", entry(shell));
        shell.write("dotfiles/list", &written);
        fs::create_dir_all(list_path(shell).parent().unwrap()).unwrap();
        symlink(shell.path("dotfiles/list"), list_path(shell)).unwrap();

        shell.ok("open work");
        assert_eq!(shell.read("dotfiles/list"), written);
        shell.ok("open --init --kdf-cost low sync/play second");
        assert!(shell.read("dotfiles/list").starts_with(&written));
        shell.ok("close work");
        shell.ok("open work view --idle 2h");
        let text = shell.read("dotfiles/list");
        assert!(
            text.starts_with("# My volumes\n") && text.contains("idle = \"2h\" # lunch\n# The end"),
            "{text}"
        );
        assert_eq!(listed(shell).iter().map(|it| it["login"].clone()).collect::<Vec<_>>(), [true, false]);
        shell.ok("forget play");
        assert!(shell.read("dotfiles/list").contains("# The end"));
    });
}

#[test]
fn it_reads_as_windows_editors_save_it() {
    as_user(|shell| {
        shell.ok("init --kdf-cost low sync/work");
        let text = format!("\u{feff}{}", entry(shell).replace('\n', "\r\n"));
        for bytes in [text.clone().into_bytes(), text.encode_utf16().flat_map(u16::to_le_bytes).collect()] {
            write_list(shell, bytes);
            shell.ok("open work --as job");
            assert_eq!(states(shell), "job:open");
        }
    });
}

#[test]
fn a_mistake_is_named_and_keeps_nobody_from_a_path() {
    as_user(|shell| {
        shell.ok("init --kdf-cost low sync/work");
        let broken = format!("{}idel = '1h'\n", entry(shell));
        write_list(shell, &broken);
        for line in ["open work", "ls work", "list", "open sync/work view"] {
            shell.refuses(line, &["login.toml", "line 4", "idel"]);
        }
        assert_eq!(list_text(shell), broken);
        shell.ok("mount sync/work view");
        shell.ok("close --all");

        write_list(shell, format!("{}[[volume]]\ndir = 'relative/bad'\n", entry(shell)));
        assert_eq!(states(shell), "work:closed bad:invalid");
        shell.ok("open work");
        shell.ok("forget bad");

        write_list(shell, format!("{}[[volume]]\ndir = '/mnt/work'\n", entry(shell)));
        shell.refuses("open work", &["two volumes have the name work", "as = "]);
        chmod(list_path(shell), 0o666);
        shell.refuses("open work", &["other users can change it"]);
    });
}

#[test]
fn what_could_not_be_remembered_is_refused_first() {
    as_user(|shell| {
        shell.ok("init --kdf-cost low sync/work");
        let mut odd = shell.command("open sync/work");
        shell.unchanged_by(|| Outcome::of(odd.arg(OsStr::from_bytes(b"caf\xe9")))).fails(1, &["not UTF-8"]);
        for (config, flags, words) in
            [("view/config", "", "lies in its folder or its view"), ("config", "--login", "your logins read")]
        {
            let mut open = shell.command(&format!("open sync/work view {flags}"));
            shell
                .unchanged_by(|| Outcome::of(open.env("XDG_CONFIG_HOME", shell.path(config))))
                .fails(1, &[words]);
        }
    });
}

#[test]
fn commands_that_change_it_at_once_lose_no_entry() {
    as_user(|shell| {
        let start = |number| {
            shell.command(&format!("open --init --kdf-cost low sync/{number} view{number}")).spawn().unwrap()
        };
        for child in [0, 1, 2, 3].map(start) {
            Outcome::from(child.wait_with_output().unwrap()).quiet_success();
        }
        assert_eq!(listed(shell).iter().filter(|it| it["name"].is_string()).count(), 4);
    });
}
