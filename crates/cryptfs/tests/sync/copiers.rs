//! The real rsync and rclone, between the lower folders of two mounted volumes.

use std::fs;
use std::process::Command;

use test_support::*;

use crate::machine::*;

/// Gives `machine` files for [`change`], and returns them.
pub fn fill(machine: &Machine) -> Files {
    let names =
        ["same-size", "grown", "shrunk", "deleted", "folder/renamed", &longest("l"), &"s".repeat(128)];
    let all = Files::from_iter(names.map(|name| (name.into(), "0".repeat(3 * PAGE))));
    all.iter().for_each(|(path, text)| machine.put(path, text));
    all
}

/// Makes a change of every kind, in the view and in `all`.
pub fn change(machine: &Machine, all: &mut Files) {
    let changes = [
        ("same-size".into(), 3 * PAGE),
        ("grown".into(), 5 * PAGE + 1),
        ("shrunk".into(), 9),
        ("s".repeat(128), 1),
        (format!("new/{}", longest("n")), 2),
    ];
    for (path, len) in changes {
        machine.put(&path, all.entry(path.clone()).insert_entry("1".repeat(len)).get());
    }
    for path in ["deleted", &longest("l")] {
        fs::remove_file(machine.view.join(path)).unwrap();
        all.remove(path);
    }
    fs::rename(machine.view.join("folder"), machine.view.join("moved")).unwrap();
    let text = all.remove("folder/renamed").unwrap();
    all.insert("moved/renamed".into(), text);
}

fn tool(line: &str, from: &Machine, to: &Machine) -> Command {
    let mut words = line.split(' ');
    let mut command = from.sandbox.command(require_tool(words.next().unwrap()));
    command.args(words).arg(from.lower.join("")).arg(&to.lower);
    command
}

#[test]
fn every_kind_of_change_shows_through_warm_caches() {
    run(|sandbox| {
        // By default rsync compares whole seconds, and these changes come faster.
        let lines =
            ["rsync -a --delete -@-1", "rsync -a --delete -@-1 --inplace --no-whole-file", "rclone sync"];
        let far = Machine::new(sandbox, "far");
        let nears = [0, 1, 2].map(|number| far.twin(&format!("near-{number}")));
        let mut all = fill(&far);
        for is_last in [false, true] {
            for (line, near) in lines.iter().zip(&nears) {
                assert!(!near.view.join("new").exists());
                tool(line, &far, near).succeeds();
                near.await_files(&all);
            }
            if !is_last {
                change(&far, &mut all);
            }
        }
        nears.iter().for_each(Machine::assert_quiet);
    });
}

#[test]
fn bisync_keeps_both_sides_of_files_long_names_and_the_header() {
    run(|sandbox| {
        let ann = Machine::new(sandbox, "ann");
        // bisync stops if most files have changed.
        let mut all = fill(&ann);
        ann.put("report.txt", "old");
        let bob = ann.twin("bob");
        tool("rclone bisync --resync", &ann, &bob).succeeds();
        for (machine, who) in [(&ann, "ann"), (&bob, "bob")] {
            machine.put("report.txt", who);
            machine.put(&format!("both/{}", longest("b")), who);
            machine.put(&format!("both/{who}"), who);
            all.insert(format!("both/{who}"), who.into());
            crate::headers::add_slot(machine, who, "");
        }
        tool("rclone bisync", &ann, &bob).succeeds();
        all.extend(files([
            ("report.conflict.txt", "ann|bob"),
            (&format!("both/{}", longest_copy("b")), "ann|bob"),
        ]));
        ann.await_files(&all);
        bob.await_files(&all);

        assert!(!ann.lower.join("cryptfs.toml").exists());
        crate::headers::merge_keeping_all(&ann, "");
        tool("rclone bisync", &ann, &bob).succeeds();
        for mut machine in [ann, bob] {
            assert_eq!(crate::headers::labels(&machine, ""), ["ann", "bob", "passphrase"]);
            machine.remount();
            assert_eq!(machine.files().as_ref(), Some(&all));
            machine.assert_quiet();
            fs::remove_dir_all(machine.view.join("both")).unwrap();
        }
    });
}
