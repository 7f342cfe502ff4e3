//! Moves that a release has left unfinished.

use test_support::as_root;

use super::{MOVES, unpack};
use crate::offline::sample::{assert_same, snapshot, without_root};

#[test]
fn each_is_finished_by_its_command() {
    as_root(|shell| {
        unpack(shell, MOVES);
        let expected = without_root(snapshot(shell.path("clear")));
        for (command, dir) in [
            ("encrypt --kdf-cost low", "encrypt-phase-1"),
            ("encrypt", "encrypt-phase-2"),
            ("encrypt", "migrate-phase-2"),
            ("encrypt", "migrate-phase-3"),
            ("decrypt", "decrypt-phase-2"),
            ("decrypt", "decrypt-phase-3"),
            // No file has the new key yet, and this user has not seen it made.
            ("rekey --accept-key d3d7a4b142da1030983b641d31ae289d", "rekey-phase-1"),
            ("rekey", "rekey-phase-2"),
            ("import --retired", "retired-phase-2"),
        ] {
            println!("{dir}");
            // Some are copies of one volume, and would count as old once another has been rekeyed.
            shell.program("find -mindepth 1 -delete").current_dir(shell.sandbox.home()).output().unwrap();
            shell.run(&format!("mount {dir} view")).fails(1, &["unfinished"]);
            let outcome = shell.run(&format!("{command} {dir}"));
            assert_eq!(outcome.code, Some(0), "{outcome:#?}");
            let result = if command == "decrypt" { dir.into() } else { format!("{dir}.clear") };
            if command != "decrypt" {
                shell.ok(&format!("export {dir} {result}"));
            }
            assert_same(&without_root(snapshot(shell.path(result))), &expected);
        }
    });
}

#[test]
fn each_is_undone_by_its_command() {
    as_root(|shell| {
        unpack(shell, MOVES);
        let expected = without_root(snapshot(shell.path("clear")));
        for (command, dir) in [
            ("encrypt", "encrypt-phase-2"),
            ("encrypt", "migrate-phase-2"),
            ("decrypt", "decrypt-phase-2"),
            ("rekey", "rekey-phase-2"),
        ] {
            println!("{dir}");
            shell.program("find -mindepth 1 -delete").current_dir(shell.sandbox.home()).output().unwrap();
            shell.ok(&format!("{command} {dir} --undo"));
            let result = if dir == "encrypt-phase-2" { dir.into() } else { format!("{dir}.clear") };
            if result != dir {
                shell.ok(&format!("export {dir} {result}"));
            }
            assert_same(&without_root(snapshot(shell.path(result))), &expected);
        }
    });
}
