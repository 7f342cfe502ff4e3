//! A day's work: unpack a source tree, build it and commit it.

use std::fs;
use std::path::Path;

use test_support::*;

const UNITS: usize = 6;

const MAKEFILE: &str = "\
sum: main.o units.a
\t$(CC) -o $@ $^
units.a: $(patsubst %.c,%.o,$(wildcard unit*.c))
\t$(AR) rcs $@ $^
";

/// Packs one of this project's crates, and a C program that builds in seconds.
fn pack(sandbox: &Sandbox) {
    let project = sandbox.folder("original/project");
    let sources = Path::new(env!("CARGO_MANIFEST_DIR")).join("../cryptfs-layers");
    sandbox.command("cp").arg("-r").arg(sources).arg(project.join("crate")).succeeds();
    // Git would drop them.
    sandbox.command("find").arg(project.join("crate")).args(["-type", "d", "-empty", "-delete"]).succeeds();

    let mut main = String::from("#include <stdio.h>\nint main(void) {\nint sum = 0;\n");
    for unit in 1..=UNITS {
        let source = format!("int unit{unit}(void) {{ return {unit}; }}\n");
        fs::write(project.join(format!("unit{unit}.c")), source).unwrap();
        main += &format!("int unit{unit}(void); sum += unit{unit}();\n");
    }
    fs::write(project.join("main.c"), main + "printf(\"%d\", sum);\n}\n").unwrap();
    fs::write(project.join("Makefile"), MAKEFILE).unwrap();
    sandbox.command("tar").args(["-cf", "project.tar", "-C", "original", "project"]).succeeds();
}

fn unpack_build_and_commit(sandbox: &Sandbox) {
    let mut view = sandbox.volume("lower").mount("");
    let project = view.join("project");
    let tool = |name: &str, arguments: &[&str]| {
        sandbox.command(require_tool(name)).current_dir(&project).args(arguments).succeeds()
    };
    let git = |arguments: &[&str]| tool("git", arguments);

    sandbox.command("tar").args(["-xf", "project.tar", "-C"]).arg(&*view).succeeds();
    tool("make", &["-j4"]);
    git(&["init", "-q"]);
    git(&["config", "user.name", "Tester"]);
    git(&["config", "user.email", "tester@example.invalid"]);
    git(&["add", "."]);
    git(&["commit", "-qm", "Start"]);
    git(&["mv", "crate", "moved"]);
    git(&["commit", "-qm", "Move"]);
    git(&["gc", "-q"]);
    git(&["revert", "--no-edit", "HEAD"]);

    now_and_after_remount(&mut view, |_| {
        git(&["fsck", "--full", "--strict"]);
        assert_eq!(git(&["status", "--porcelain"]), "");
        assert_eq!(git(&["rev-list", "--count", "HEAD"]), "3\n");
        tool("make", &["--question"]);
        assert_eq!(sandbox.command(project.join("sum")).succeeds(), (1..=UNITS).sum::<usize>().to_string());
        let mut diff = sandbox.command("diff");
        diff.args(["-r", "--no-dereference", "original/project/crate"]).arg(project.join("crate")).succeeds();
    });

    let clear_names: Vec<_> = walk(&view).iter().map(|path| path.file_name().unwrap().to_owned()).collect();
    view.unmount();
    for stored in walk(view.lower()).iter().filter(|path| path.components().count() > 1) {
        assert!(!clear_names.iter().any(|name| stored.file_name() == Some(name)), "{stored:?}");
    }
    let mut grep = sandbox.command("grep");
    let found = grep.args(["-rlF", "-e", "#[test]", "-e", "refs/heads", "lower"]).output().unwrap();
    assert_eq!(found.status.code(), Some(1), "{found:?}");
}

#[test]
fn root_unpacks_builds_and_commits() {
    run_within(LONG, |sandbox| {
        pack(sandbox);
        unpack_build_and_commit(sandbox);
    });
}

#[test]
fn a_user_unpacks_builds_and_commits() {
    run_within(LONG, |sandbox| {
        pack(sandbox);
        sandbox.command("chmod").args(["-R", "a+rX", "original"]).succeeds();
        User::nobody().run(|| unpack_build_and_commit(sandbox));
    });
}
