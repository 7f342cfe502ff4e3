//! `cryptfs run`.

use std::os::unix::process::ExitStatusExt;

use rustix::process::{Pid, Signal, kill_process};
use test_support::{PASSPHRASE, Shell, User, as_both, as_root, eventually};

use super::NOTE;
use super::terminal::{NO_KEY, Terminal};

const RUN: &str = "cryptfs run vault --passphrase-file $PASS --";
const DAEMONS: &str = "grep -las '^cryptfs.daemon' /proc/[0-9]*/cmdline";
/// A request gets `ECONNABORTED` if it comes after the daemon has ended and before its guard process has.
const COUNT_CUT_OFF: &str = "grep -c -e 'not connected' -e 'connection abort' said";

/// Runs `test` in a terminal of an ordinary user and in one of root, each with a volume that holds a note.
fn with_vault(test: impl Fn(&Shell, &User, &mut Terminal)) {
    as_root(|root| {
        for user in [User::nobody(), User::current()] {
            let mut terminal = Terminal::of(root, &user);
            terminal.ok("cryptfs init --kdf-cost low vault < $PASS; mkfifo -m 666 ready go");
            terminal.ok(&format!("{RUN} sh -c \"mkdir vault/folder; printf '{NOTE}' > vault/folder/note\""));
            test(root, &user, &mut terminal);
            eventually("the daemon has gone", || terminal.run(DAEMONS).1.is_empty());
            Terminal::of(root, &User::current()).ok("rm -r ./*");
        }
    });
}

/// Starts a command that does `first`, waits for a line in `go`, and does `then`.
fn start(terminal: &mut Terminal, first: &str, then: &str) {
    terminal.ok(&format!(
        "{RUN} sh -c '{first}; echo $$ > ready; read line < go; {then}' > said 2>&1 & pid=$(cat ready)"
    ));
}

fn finish(terminal: &mut Terminal) -> String {
    terminal.ok("echo > go; wait; cat said")
}

#[test]
fn a_tar_from_outside_restores_to_a_working_volume() {
    with_vault(|root, _, terminal| {
        start(terminal, "echo meanwhile > vault/new", "cat vault/folder/note");
        let mut backup = Terminal::of(root, &User::current());
        for outsider in [&mut *terminal, &mut backup] {
            assert_eq!(
                outsider.run("test -e vault/cryptfs.toml && grep -r -e clear -e meanwhile vault"),
                (1, String::new())
            );
        }
        backup.ok("tar -cf backup.tar vault");
        assert_eq!(finish(terminal), NOTE);

        backup.ok("rm -r vault; tar -xf backup.tar; cryptfs check vault < $PASS");
        assert_eq!(
            terminal.ok(&format!("{RUN} cat vault/new vault/folder/note")),
            format!("meanwhile\n{NOTE}")
        );
    });
}

#[test]
fn the_same_user_cannot_enter_through_proc() {
    with_vault(|_, _, terminal| {
        start(terminal, "cat vault/folder/note > /dev/null", "true");
        assert!(!terminal.can("cat /proc/$pid/root/$PWD/vault/folder/note"));
        assert!(!terminal.can("stat /proc/$pid/root/$PWD/vault/folder/note"));
        finish(terminal);
    });
}

#[test]
fn the_exit_status_and_signals_pass_through() {
    as_both(|shell| {
        shell.ok("init --kdf-cost low vault");
        let sh = |script| shell.command("run vault -- sh -c").arg(script).spawn().unwrap();
        assert_eq!(sh("exit 26").wait().unwrap().code(), Some(26));
        assert_eq!(sh("kill -SEGV $$").wait().unwrap().signal(), Some(libc::SIGSEGV));
        shell.run("run vault -- no-such-program").fails(127, &["no-such-program"]);
        shell.run("run vault -- ./vault").fails(126, &["./vault"]);
        shell.run_with("run vault -- touch ran", "wrong").fails(12, &["wrong passphrase"]);
        assert!(!shell.path("ran").exists());

        for signal in [Signal::TERM, Signal::INT, Signal::HUP, Signal::USR1] {
            let mut run = sh(
                "trap 'rm started; exit 7' TERM INT HUP USR1; touch started; while sleep 0.05; do :; done",
            );
            eventually("it has started", || shell.path("started").exists());
            kill_process(Pid::from_child(&run), signal).unwrap();
            assert_eq!(run.wait().unwrap().code(), Some(7));
        }
    });
}

#[test]
fn what_follows_the_passphrase_is_the_commands_input() {
    as_both(|shell| {
        shell.ok("init --kdf-cost low vault");
        for end in ["\n", "\r\n"] {
            let input = format!("{PASSPHRASE}{end}first\nsecond");
            assert_eq!(shell.run_with("run vault -- cat", &input).quiet_success(), "first\nsecond");
            shell.write("input", input);
            let file = std::fs::File::open(shell.path("input")).unwrap();
            assert_eq!(
                shell.command("run vault -- cat").stdin(file).output().unwrap().stdout,
                b"first\nsecond"
            );
        }
    });
}

#[test]
fn the_working_folder_is_entered_again_and_a_redirection_into_it_is_refused() {
    with_vault(|_, _, terminal| {
        assert_eq!(terminal.ok("(cd vault; cryptfs run . -- cat folder/note < $PASS)"), NOTE);
        terminal.fails(&format!("{RUN} cat vault/folder/note > vault/copy"), "sh -c");
        terminal.ok("test ! -s vault/copy");
    });
}

#[test]
fn a_program_that_outlives_the_command_reads_and_saves_nothing() {
    with_vault(|_, _, terminal| {
        let late =
            "exec 3< vault/folder/note; (read line < go; cat <&3; echo clear > vault/late; echo > ready) &";
        terminal.ok(&format!("{RUN} sh -c '{late}' > said 2>&1"));
        assert_eq!(terminal.run(DAEMONS).1, "");
        assert_eq!(terminal.ok(&format!("echo > go; read < ready; {COUNT_CUT_OFF}")), "2\n");
        terminal.ok("test ! -e vault/late");
    });
}

#[test]
fn the_key_goes_even_if_run_is_killed() {
    with_vault(|_, _, terminal| {
        start(terminal, "exec 3> vault/draft; echo kept >&3", "cat vault/folder/note; echo > ready");
        terminal.ok("kill -KILL $!; wait");
        eventually("the daemon has gone", || terminal.run(DAEMONS).1.is_empty());
        assert_eq!(terminal.ok(&format!("echo > go; read < ready; {COUNT_CUT_OFF}")), "1\n");
        assert_eq!(terminal.ok(&format!("{RUN} cat vault/draft")), "kept\n");
    });
}

#[test]
fn a_second_run_joins_the_first_on_proof_of_the_key() {
    with_vault(|root, user, terminal| {
        start(terminal, "true", "cat vault/new");
        let mut second = Terminal::of(root, user);
        assert_eq!(second.run("echo wrong | cryptfs run vault -- true").0, 12);
        assert_eq!(second.ok(&format!("{RUN} sh -c \"echo joined > vault/new; {DAEMONS} | wc -l\"")), "1\n");
        second.fails("cryptfs mount vault view < $PASS", "mounted");
        assert_eq!(finish(terminal), "joined\n");
    });
}

#[test]
fn runs_that_start_together_all_get_in() {
    with_vault(|_, _, terminal| {
        let said = terminal.ok(&format!("for i in 1 2 3 4 5 6; do {RUN} cat vault/folder/note & done; wait"));
        assert_eq!(said, NOTE.repeat(6));
    });
}

#[test]
fn a_run_joins_a_mounted_volume_and_leaves_it_as_it_was() {
    with_vault(|_, _, terminal| {
        terminal.ok("cryptfs mount vault view < $PASS");
        for state in ["mounted", "locked"] {
            assert!(terminal.ok(&format!("{RUN} cat vault/folder/note")).ends_with(NOTE));
            assert_eq!(terminal.status()["state"], state);
            terminal.ok("cryptfs lock view");
        }
        terminal.ok("cryptfs unmount view");
    });
}

#[test]
fn locking_everything_reaches_a_run() {
    with_vault(|root, _, terminal| {
        start(terminal, "true", "cat vault/folder/note; cryptfs unlock vault < $PASS; cat vault/folder/note");
        root.ok("lock --all");
        assert_eq!(finish(terminal), format!("cat: vault/folder/note: {NO_KEY}\n{NOTE}"));
    });
}

#[test]
fn a_command_can_save_on_a_signal_that_its_daemon_gets_too() {
    with_vault(|_, _, terminal| {
        start(terminal, "true", "echo saved > vault/last");
        terminal.ok(&format!("kill $({DAEMONS} | cut -d / -f 3)"));
        terminal.fails("cryptfs run vault -o noexec -- true", "without noexec");
        assert_eq!(finish(terminal), "");
        assert_eq!(terminal.ok(&format!("{RUN} cat vault/last")), "saved\n");
    });
}

#[test]
fn any_descriptor_that_writes_into_the_bare_folder_is_refused() {
    with_vault(|_, _, terminal| {
        terminal.fails(&format!("{RUN} true 7> vault/leak"), "stored unencrypted");
        terminal.ok(&format!("rm vault/leak; {RUN} true 7< vault/cryptfs.toml"));
    });
}
