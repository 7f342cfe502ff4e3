//! Repairs that are cut off, and then run again.

use std::fs;
use std::io::{self, BufRead, BufReader, ErrorKind};
use std::os::unix::fs::symlink;
use std::os::unix::process::ExitStatusExt;
use std::panic::{self, AssertUnwindSafe};
use std::path::{Path, PathBuf};

use cryptfs_tools::Paths;
use cryptfs_tools::check::{self, CheckMode, CheckObserver, Finding};
use cryptfs_tools::repair::{RepairAction, RepairObserver, RepairPlan};
use cryptfs_volume::{Location, RootScan};
use rustix::fs::{XattrFlags, setxattr};
use test_support::{Run, Shell, as_root, descendants, noise};

use super::fixture::{Fixture, KEPT, PAGE, PAYLOAD, kept_in, misspell, pages, put, tree, without};
use crate::covered_volume::unlock;

/// Lets this many steps pass, and then fails one or ends the repair on the spot.
struct StepLimit<'a> {
    steps: usize,
    /// The lower folder, if the repair is to die.
    dies_in: Option<&'a Path>,
}

/// The files that exist at the moment of a death. Unwinding removes a repair's temporary files, and a kill does not.
type FilesAtDeath = Vec<(PathBuf, Vec<u8>)>;

fn files_in(dir: &Path) -> FilesAtDeath {
    let files = descendants(dir).into_iter().filter(|path| path.symlink_metadata().unwrap().is_file());
    files.map(|path| (path.clone(), fs::read(path).unwrap())).collect()
}

impl RepairObserver for StepLimit<'_> {
    fn acted(&mut self, _: &Paths, _: &RepairAction) {}

    fn before_step(&mut self) -> io::Result<()> {
        self.steps = self.steps.wrapping_sub(1);
        match (self.steps, self.dies_in) {
            (usize::MAX, Some(dir)) => panic::resume_unwind(Box::new(files_in(dir))),
            (usize::MAX, None) => Err(ErrorKind::StorageFull.into()),
            _ => Ok(()),
        }
    }
}

struct NullObserver;

impl CheckObserver for NullObserver {
    fn found(&mut self, _: &Paths, _: &Finding) {}
}

#[test]
fn check_says_that_an_unfinished_repair_needs_its_copies() {
    as_root(|shell| {
        let fixture = Fixture::new(shell, |view| put(view, "file", noise(1, 5 * PAYLOAD)));
        fixture.edit("file", |it| drop(it.drain(pages(2, 3))));
        let location = Location::of(fixture.lower());
        let key = unlock(&location).for_writing(&RootScan::new(&location).unwrap()).unwrap();
        let is_mending = |steps| {
            RepairPlan::make(&key, false, &mut NullObserver)
                .unwrap()
                .carry_out(&mut StepLimit { steps, dies_in: None });
            fixture.check("", 26).total("mending") == 1
        };
        assert!((0..50).any(is_mending));
        let text = shell.run("check lower").stdout;
        assert!(text.contains("unfinished") && !text.contains("to delete"), "{text}");
        fixture.check("--repair", 0);
        assert_eq!(["mending", "kept"].map(|it| fixture.check("", 0).total(it)), [0, 1]);
    });
}

/// One fault for each thing that a repair does.
fn wreck<'a>(shell: &'a Shell<'a>) -> Fixture<'a> {
    shell.sandbox.tmpfs(shell.path("disk"), 256);
    let long = "n".repeat(200);
    let fixture = Fixture::at(shell, "disk/lower", "--name-limit 55", |view| {
        for (seed, name) in (1..).zip(["d/donor", "d/mixed", "gap", "cut"]) {
            put(view, name, noise(seed, 6 * PAYLOAD + 9));
        }
        put(view, "junk", noise(9, PAYLOAD + 9));
        put(view, &long, "long");
        symlink("target", view.join("link")).unwrap();
    });
    // Its own file ID is on a narrow majority of its pages, and must stay so at every step.
    let foreign = [0, 6].map(|index| fixture.page("d/donor", index));
    fixture.edit("d/mixed", |it| {
        it[pages(3, 5)].rotate_left(PAGE);
        it[pages(0, 1)].copy_from_slice(&foreign[0]);
        it[pages(6, 7)].copy_from_slice(&foreign[1]);
        it.resize(8 * PAGE + 1, 0);
    });
    fixture.edit("gap", |it| drop(it.drain(pages(2, 3))));
    fixture.edit("cut", |it| it.truncate(2 * PAGE + 500));
    fixture.edit("junk", |it| it.fill(3));
    setxattr(fixture.stored("cut"), "user.q3Zk-0Lw_9aBxcD7eFgHiA", b"junk", XattrFlags::empty()).unwrap();
    fs::remove_file(fixture.stored("link")).unwrap();
    symlink("!".repeat(300), fixture.stored("link")).unwrap();
    let side = fixture.stored(&long).with_extension("name");
    let mut rest = fs::read(&side).unwrap();
    rest[0] ^= 1;
    fs::write(side, rest).unwrap();
    misspell(fixture.stored("d"), &[13]);
    shell.write("disk/lower/cryptfs.toml", "damaged");
    // A file that was written this very second would take one step more.
    shell.program("find disk/lower -exec touch -h -d @1000 {} +").succeeds();
    fixture
}

fn cut_at_every_step(dies: bool) {
    as_root(|shell| {
        let fixture = wreck(shell);
        let locate = |dir: &Path| Location::of(dir);
        let key = unlock(&locate(&fixture.lower()));
        let repair = |dir: &Path, cut: &mut StepLimit<'_>| {
            let key = key.for_writing(&RootScan::new(&locate(dir)).unwrap()).unwrap();
            RepairPlan::make(&key, false, &mut NullObserver).unwrap().carry_out(cut)
        };
        let copy = |name: &str| {
            shell.program(&format!("cp -a disk/lower disk/{name}")).succeeds();
            shell.path("disk").join(name)
        };
        let never = usize::MAX - 1;
        let (whole, mut count) = (copy("whole"), StepLimit { steps: never, dies_in: None });
        assert_eq!(repair(&whole, &mut count), 0);
        let (steps, kept, entries) = (never - count.steps, kept_in(&whole), descendants(&whole).len());
        assert!(steps > 100 && kept.len() == 8, "{steps} steps, {} originals", kept.len());

        // Each outcome becomes a folder of one volume, so that one mount can show them all.
        shell.ok("mount disk/whole view");
        let expected = tree(&shell.path("view"));
        assert!(expected["d/mixed"] == without(noise(2, 7 * PAYLOAD + 1), &[0, 6, 7]) && expected.len() == 9);
        (0..steps).for_each(|step| fs::create_dir(shell.path(format!("view/{step}"))).unwrap());
        shell.ok("unmount view");
        let is_empty_folder = |path: &PathBuf| fs::read_dir(path).is_ok_and(|mut it| it.next().is_none());
        for (step, folder) in descendants(&whole).into_iter().filter(is_empty_folder).enumerate() {
            let dir = copy("trial");
            let mut cut = StepLimit { steps: step, dies_in: dies.then_some(&dir) };
            let first = panic::catch_unwind(AssertUnwindSafe(|| repair(&dir, &mut cut)));
            assert_eq!(first.is_err(), dies, "step {step}");
            for (path, bytes) in
                first.err().into_iter().flat_map(|it| *it.downcast::<FilesAtDeath>().unwrap())
            {
                if !path.exists() {
                    fs::write(path, bytes).unwrap();
                }
            }
            assert!(RootScan::new(&locate(&dir)).unwrap().header().is_ok(), "step {step}");
            assert_eq!(repair(&dir, &mut StepLimit { steps: never, dies_in: None }), 0, "step {step}");
            assert_eq!(
                check::check(&locate(&dir), key.key(), CheckMode::default(), &mut NullObserver)
                    .unwrap()
                    .faults,
                0
            );
            assert!(
                kept_in(&dir) == kept && descendants(&dir).len() == entries,
                "step {step}: {:#?}",
                descendants(&dir)
            );
            assert!(
                descendants(&dir.join(KEPT))
                    .iter()
                    .all(|path| path.extension().is_none_or(|it| it != "mending"))
            );
            fs::rename(dir, folder).unwrap();
        }
        shell.ok("mount disk/whole view");
        (0..steps).for_each(|step| assert!(tree(&shell.path(format!("view/{step}"))) == expected));
    });
}

#[test]
fn a_repair_that_dies_at_any_step_is_finished_by_the_next() {
    cut_at_every_step(true);
}

#[test]
fn a_repair_that_runs_out_of_room_at_any_step_is_finished_by_the_next() {
    cut_at_every_step(false);
}

#[test]
fn a_repair_that_is_killed_again_and_again_gets_there() {
    as_root(|shell| {
        let names: Vec<_> = (0..40).map(|number| number.to_string()).collect();
        let contents = noise(1, 10 * PAYLOAD);
        let fixture = Fixture::new(shell, |view| names.iter().for_each(|name| put(view, name, &contents)));
        let damage = |it: &mut Vec<u8>| {
            it[pages(1, 3)].rotate_left(PAGE);
            it[pages(5, 7)].fill(1);
        };
        let mut originals: Vec<_> = names.iter().map(|name| fixture.edit(name, damage)).collect();
        let mut kills = 0;
        for lines in 1..=8 {
            let mut repair = shell.command("check lower --repair").spawn().unwrap();
            let mut output = BufReader::new(repair.stdout.take().unwrap()).lines().map(Result::unwrap);
            output
                .by_ref()
                .filter(|line| line.contains("back in place") || line.contains("now zeros"))
                .nth(lines);
            repair.kill().unwrap();
            kills += u32::from(repair.wait().unwrap().signal() == Some(9));
        }
        assert!(kills > 0);
        fixture.check("--repair", 0);
        fixture.check("", 0);
        let (shown, mended) = (fixture.shown(), without(contents, &[5, 6]));
        originals.sort();
        assert!(
            shown.len() == names.len()
                && shown.values().all(|it| *it == mended)
                && fixture.kept() == originals
        );
    });
}
