//! The recovery key as it is printed, copied and typed.

use std::io::Read;

use test_support::{Outcome, PASSPHRASE, Shell, as_root, open_pty};

use super::{opens, try_mount, volume};
use crate::prompts::PtyCommand;

fn groups(key: &str) -> Vec<&str> {
    key.as_bytes().chunks(8).map(|group| str::from_utf8(group).unwrap()).collect()
}

/// What the command prints if its standard output is a terminal.
fn on_screen(shell: &Shell, line: &str) -> String {
    let (mut terminal, output) = open_pty();
    Outcome::fed(shell.command(line).stdout(output), PASSPHRASE).quiet_success();
    let mut screen = String::new();
    // A terminal whose other end is closed ends with EIO.
    let _ = terminal.read_to_string(&mut screen);
    screen
}

#[test]
fn a_person_gets_groups_and_a_script_one_word() {
    as_root(|shell| {
        let screen = on_screen(shell, "init lower --kdf-cost low");
        let word = shell.ok("key show-recovery lower");
        let (word, grouped) = (word.trim_end(), groups(word.trim_end()).join("-"));
        assert_eq!((word.len(), grouped.len()), (70, 78));
        assert!(screen.lines().any(|line| line == format!("  {grouped}")), "{screen}");
        assert_eq!(on_screen(shell, "key show-recovery lower").trim_end(), grouped);
        assert_eq!(on_screen(shell, "key show-recovery lower -q").trim_end(), word);
        shell.run_with("ls lower --recovery-key", screen).quiet_success();
    });
}

#[test]
fn it_may_come_on_several_lines_also_at_the_prompt() {
    as_root(|shell| {
        let key = volume(shell);
        let groups = groups(&key);
        opens(
            shell,
            "--recovery-key",
            &format!("My key:\r\n{}\r\nKeep it.\r\n", groups.join("\r\n").to_lowercase()),
        );
        let first = || {
            PtyCommand::start(shell, "ls lower --recovery-key").answer("Recovery key", &groups[..5].join(" "))
        };
        first().answer("The rest", &groups[5..].join(" ")).finish().quiet_success();
        let said = first().answer("The rest", "").answer("Recovery key", &key).finish();
        assert!(said.code == Some(0) && said.stderr.contains("40 characters"), "{said:#?}");
    });
}

#[test]
fn a_slip_is_placed_and_never_mended_or_repeated() {
    as_root(|shell| {
        let key = volume(shell);
        let mistyped = format!("{}{}{}", &key[..26], if &key[26..27] == "Q" { "P" } else { "Q" }, &key[27..]);
        let outcome = try_mount(shell, "--recovery-key", &groups(&mistyped).join("-"));
        outcome.fails(12, &["mistyped", "group 4 (characters 25 to 32)"]);

        for (key, joint) in [(&key, "-"), (&key, " "), (&mistyped, ""), (&mistyped, " ")] {
            let refused = try_mount(shell, &format!("--recovery-key {}", groups(key).join(joint)), "");
            refused.fails(2, &["history"]);
            for said in [&refused.stderr, &outcome.stderr] {
                assert!(groups(key)[1..].iter().all(|group| !said.contains(group)), "{said}");
            }
        }
        shell.ok("init cryptfs1 --kdf-cost low");
    });
}
