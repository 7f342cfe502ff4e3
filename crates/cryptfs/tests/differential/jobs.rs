//! What the programs do, and what must be stored afterwards.

use crate::case::{Case, CheckResult};

pub struct Job {
    pub name: &'static str,
    /// Runs while there is room, and is synced.
    pub prepare: &'static str,
    pub work: &'static str,
    /// Holds whether or not the work succeeded.
    pub kept: fn(&Case) -> CheckResult,
    /// Holds if it succeeded.
    pub done: fn(&Case) -> CheckResult,
}

impl Job {
    /// FUSE cannot refuse a store into a mapping, so the view hears of a full disk only at writeback.
    pub fn writes_through_a_mapping(&self) -> bool {
        self.name.starts_with("mmap")
    }
}

const fn copies_tree(name: &'static str, work: &'static str) -> Job {
    Job {
        name,
        prepare: "",
        work,
        kept: |case| case.each_in_tree(|path| case.is_start(path, path)),
        done: |case| case.each_in_tree(|path| case.is_copy(path, path)),
    }
}

const fn overwrites(name: &'static str, work: &'static str) -> Job {
    Job {
        name,
        prepare: r#"cp "$FROM/old" file"#,
        work,
        kept: |case| case.is_copy("file", "old").or_else(|_| case.is_start("file", "new")),
        done: |case| case.is_copy("file", "new"),
    }
}

const fn replaces(name: &'static str, work: &'static str) -> Job {
    Job {
        kept: |case| case.is_copy("file", "old").or_else(|_| case.is_copy("file", "new")),
        ..overwrites(name, work)
    }
}

const fn appends(name: &'static str, work: &'static str) -> Job {
    fn both(case: &Case) -> Vec<u8> {
        [case.source("old"), case.source("new")].concat()
    }
    Job {
        kept: |case| {
            case.verify("file", |found| {
                found.starts_with(&case.source("old")) && both(case).starts_with(found)
            })
        },
        done: |case| case.verify("file", |found| found == both(case)),
        ..overwrites(name, work)
    }
}

/// The file is sparse at first, so any of its bytes may still be zero.
const fn maps(name: &'static str, work: &'static str) -> Job {
    Job {
        name,
        prepare: "",
        work,
        kept: |case| {
            case.verify("file", |found| {
                found.iter().zip(case.source("new")).all(|(&it, new)| it == new || it == 0)
            })
        },
        done: |case| case.is_copy("file", "new"),
    }
}

const fn commits_rows(name: &'static str, prepare: &'static str) -> Job {
    fn has_rows(case: &Case, counts: &str) -> CheckResult {
        let query = format!("select count(*) in ({counts}) from t where bytes = readfile('$FROM/new')");
        case.shell(&format!(
            r#"set -- $(sqlite3 db 'pragma integrity_check' "{query}"); echo "$*"; [ "$*" = 'ok 1' ]"#
        ))
    }
    Job {
        name,
        prepare,
        work: r#"sqlite3 -bail db "insert into t values (readfile('$FROM/new')), (readfile('$FROM/new'))""#,
        kept: |case| has_rows(case, "0, 2"),
        done: |case| has_rows(case, "2"),
    }
}

/// Those that sync come first, so that a power cut finds the others' data unwritten.
pub const ALL: &[Job] = &[
    commits_rows("sqlite3", "sqlite3 db 'create table t(bytes)'"),
    commits_rows("sqlite3-wal", "sqlite3 db 'pragma journal_mode = wal; create table t(bytes)'"),
    Job {
        name: "git",
        prepare: r#"git init -q --bare --template= ."#,
        work: r#"set -- git -c core.fsync=all -c user.name=A -c user.email=a@example.org --work-tree="$FROM" --git-dir=.
            "$@" add new tree/sub/e; "$@" commit -qm first"#,
        kept: |case| case.shell("git --git-dir=. fsck --no-dangling"),
        done: |case| case.shell(r#"git --git-dir=. show HEAD:tree/sub/e | cmp - "$FROM/tree/sub/e""#),
    },
    maps(
        "mmap-msync",
        r#"python3 -IS -c 'if 1:
            import mmap, sys
            new = sys.stdin.buffer.read()
            with open("file", "w+b") as file:
                file.truncate(len(new))
                with mmap.mmap(file.fileno(), 0) as mapping:
                    mapping[:] = new
                    mapping.flush()' <"$FROM/new""#,
    ),
    maps(
        "mmap-exit",
        r#"python3 -IS -c 'if 1:
            import mmap, sys
            new = sys.stdin.buffer.read()
            with open("file", "w+b") as file:
                file.truncate(len(new))
                mapping = mmap.mmap(file.fileno(), 0)
            mapping[:] = new' <"$FROM/new""#,
    ),
    // A shell never looks at the result of `close`. These two make a single `write`, so no later one can fail in its place.
    replaces(
        "sh-rename",
        r#"text=$(cat "$FROM/new"; echo .); printf %s "${text%.}" >file.new && mv file.new file"#,
    ),
    overwrites("sh-truncate", r#"text=$(cat "$FROM/new"; echo .); printf %s "${text%.}" >file"#),
    appends("sh-append", r#"while read -r line; do echo "$line"; done <"$FROM/new" >>file"#),
    // The child's `close` comes first, and takes any error that the kernel has kept.
    appends(
        "perl-fork",
        r#"perl -e 'open my $file, ">>", "file" or die $!; local $/; print $file <STDIN> or die $!;
            system "true"; close $file or die $!' <"$FROM/new""#,
    ),
    replaces(
        "python-rename-close",
        r#"python3 -IS -c 'if 1:
            import os, sys
            with open("file.new", "wb") as file:
                file.write(sys.stdin.buffer.read())
                file.flush()
                os.rename("file.new", "file")' <"$FROM/new""#,
    ),
    overwrites("install", r#"install -p -m 644 "$FROM/new" file"#),
    copies_tree("cp", r#"cp -a "$FROM/tree" ."#),
    copies_tree("tar", r#"tar -xf "$FROM/tree.tar""#),
    Job {
        prepare: r#"cp -a "$FROM/tree" "$AWAY""#,
        kept: |case| {
            case.each_in_tree(
                |path| if case.away.join(path).exists() { Ok(()) } else { case.is_copy(path, path) },
            )
        },
        ..copies_tree("mv", r#"mv "$AWAY/tree" ."#)
    },
    Job {
        // A second run skips each file that has the right size and time.
        kept: |case| {
            case.shell(r#"rsync -a "$FROM/tree" ."#)?;
            case.each_in_tree(|path| case.is_copy(path, path))
        },
        ..copies_tree("rsync", r#"rsync -a "$FROM/tree" ."#)
    },
];

/// The jobs with these names, or all of them in the long run.
pub fn some(names: &[&str]) -> Vec<&'static Job> {
    let named = names.iter().map(|&name| ALL.iter().find(|job| job.name == name).expect("a job's name"));
    test_support::short_or_full(named.collect(), all())
}

pub fn all() -> Vec<&'static Job> {
    ALL.iter().collect()
}
