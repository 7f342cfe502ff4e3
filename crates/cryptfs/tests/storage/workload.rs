//! What people do in a folder, and a record of what a folder holds.

use std::collections::BTreeMap;
use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use test_support::{Run, Sandbox, View, names_in, require_tool};

use crate::cryptfs;

/// `$1` is a plain folder with sources, and `$2` the flag that has `cp` keep modes, if the storage can.
const WORK: &str = r#"
long=$(printf 'n%.0s' $(seq 255))
mkdir -p "work/$long" work/Folder work/folder
cd work
for length in 16 17 48 49 128 129 255; do
    echo "$length" >"$long/$(printf %.${length}s "$long")"
done
echo upper >Folder/README; echo lower >Folder/readme; echo other >folder/README; echo odd >'what?: *.'
cp $2 "$1/read-only" read-only
tar -cf ../all.tar .
mkdir ../unpacked
tar -xf ../all.tar -C ../unpacked --no-same-owner --no-same-permissions $(test -n "$2" || echo --touch) 2>"$1/errors" ||
    { test -z "$2" && ! grep -v 'Cannot change mode\|due to previous errors' "$1/errors"; }
diff -r . ../unpacked
mv "$long/$long" moved; mv Folder/readme Folder/README; mv folder "$long/$long"
rm -r ../unpacked ../all.tar
"#;

const GIT: &str = r#"
cd work
git init -q --template= .
git add .
git -c user.name=A -c user.email=a@example.com commit -qm first
git gc -q
"#;

/// Works in the view, with git if `with_git`. Then checks what a new daemon shows, and deletes it all.
pub fn exercise(sandbox: &Sandbox, view: &mut View, has_modes: bool, with_git: bool) {
    let sources = sandbox.folder(format!("sources-{}", fastrand::u64(..)));
    let noise = Vec::from_iter(std::iter::repeat_with(|| fastrand::u8(..)).take(20_000));
    fs::write(sources.join("read-only"), &noise).unwrap();
    sandbox.command("chmod").arg("444").arg(sources.join("read-only")).succeeds();
    let shell = |view: &Path, script: &str| {
        let mut shell = sandbox.command("sh");
        shell.args(["-ec", script, "sh"]).arg(&sources).args(has_modes.then_some("-p"));
        shell.current_dir(view).succeeds()
    };
    shell(view, WORK);
    let long = "n".repeat(255);
    let mut expected = BTreeMap::from([
        ("Folder/README".into(), b"lower\n".to_vec()),
        (format!("{long}/{long}/README").into(), b"other\n".to_vec()),
        ("moved".into(), b"255\n".to_vec()),
        ("read-only".into(), noise),
        ("what?: *.".into(), b"odd\n".to_vec()),
    ]);
    for len in [16, 17, 48, 49, 128, 129] {
        expected.insert(Path::new(&long).join(&long[..len]), format!("{len}\n").into_bytes());
    }
    if with_git {
        require_tool("git");
        shell(view, GIT);
    }

    view.unmount();
    cryptfs(sandbox, "check", view.lower()).succeeds();
    view.mount();
    assert_eq!(files_in(&view.join("work")), expected);
    if has_modes {
        assert_eq!(view.join("work/read-only").metadata().unwrap().mode() & 0o777, 0o444);
    }
    if with_git {
        assert_eq!(shell(view, "cd work; git fsck --strict; git status --porcelain"), "");
    }
    shell(view, "rm -rf work");
    let mut left = names_in(view.lower());
    left.retain(|name| !name.starts_with(cryptfs_format::intent::PREFIX));
    assert_eq!(left, ["cryptfs.toml", "cryptfs.toml.spare"]);
}

/// The contents of all files under `top`, a repository's own aside.
pub fn files_in(top: &Path) -> BTreeMap<PathBuf, Vec<u8>> {
    let mut files = BTreeMap::new();
    for name in names_in(top).into_iter().filter(|name| name != ".git") {
        let path = top.join(&name);
        if path.is_dir() {
            files.extend(
                files_in(&path).into_iter().map(|(path, bytes)| (Path::new(&name).join(path), bytes)),
            );
        } else {
            files.insert(name.into(), fs::read(path).unwrap());
        }
    }
    files
}
