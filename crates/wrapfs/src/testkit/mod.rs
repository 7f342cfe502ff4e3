//! Tests a layer without a mount or root. Needs the feature `testkit`.

mod compare;
mod files;
mod generator;
mod kernel;
mod names;
mod step_log;
mod steps;

use std::ffi::OsString;
use std::fs;
use std::io::Result;
use std::ops::Range;
use std::path::{Path, PathBuf};

use fastrand::Rng;

use self::generator::{Generator, USER};
use self::kernel::{FakeKernel, plain_tree};
use self::names::expect_ok;
use self::step_log::StepLog;
use self::steps::ModelRun;
use crate::Layer;

const MOUNTS: usize = 4;
const STEPS_PER_MOUNT: usize = 250;

/// Makes the same seeded random operations through a layer and on a plain folder, and compares
/// every result. From time to time it starts afresh on what is stored, as a new mount would, and
/// compares the whole trees.
///
/// ```
/// struct Null;
///
/// impl wrapfs::Layer for Null {
///     type Folder = ();
///     type File = ();
/// }
///
/// wrapfs::testkit::ModelTest::default().run(|_lower| Ok(Null));
/// ```
///
/// The operations are on files, folders, links, pipes, holes and `user.*` attributes, one at a
/// time. Names and contents are any bytes. A layer may refuse reserving, punching holes and
/// attributes with `Unsupported`.
///
/// The first run begins with names of every byte and every length. A second instance of the layer
/// makes and removes them, so that [`Layer::changed_outside`] is tested too.
#[derive(Clone, Debug)]
#[must_use = "nothing is tested until `run` is called"]
pub struct ModelTest {
    seeds: Range<u64>,
    longest_name: usize,
    longest_attribute_name: usize,
    names: Vec<OsString>,
    kept: Option<PathBuf>,
}

impl Default for ModelTest {
    fn default() -> Self {
        Self { seeds: 0..4, longest_name: 255, longest_attribute_name: 255, names: Vec::new(), kept: None }
    }
}

impl ModelTest {
    /// Makes one run of 1,000 steps for each of these seeds, in place of `0..4`.
    pub fn seeds(self, seeds: Range<u64>) -> Self {
        Self { seeds, ..self }
    }

    /// Uses names of at most this many bytes, in place of 255, for a layer that lengthens them.
    pub fn longest_name(self, bytes: usize) -> Self {
        Self { longest_name: bytes, ..self }
    }

    /// The same for the names of attributes, with their `user.` counted.
    pub fn longest_attribute_name(self, bytes: usize) -> Self {
        Self { longest_attribute_name: bytes, ..self }
    }

    /// Also uses these names, which the layer must be able to store. Give its hard cases.
    pub fn names(mut self, names: impl IntoIterator<Item = impl Into<OsString>>) -> Self {
        self.names.extend(names.into_iter().map(Into::into));
        self
    }

    /// Works in `folder`, in place of a temporary one, and leaves `SEED/lower` and `SEED/plain` there.
    pub fn keep_in(self, folder: impl Into<PathBuf>) -> Self {
        Self { kept: Some(folder.into()), ..self }
    }

    /// Runs the test. `new_layer` is called for each fresh start, with the lower folder. That is
    /// empty at the first call of each seed.
    ///
    /// # Panics
    /// At the first difference, after printing the seed and the last steps. Also if there is nothing
    /// to run, or the limits leave no room for a name.
    pub fn run<L: Layer>(&self, mut new_layer: impl FnMut(&Path) -> Result<L>) {
        assert!(!self.seeds.is_empty(), "the model test needs a seed");
        assert!((1..=255).contains(&self.longest_name), "the longest name must have 1 to 255 bytes");
        let fits = (USER.len() + 1..=255).contains(&self.longest_attribute_name);
        assert!(fits, "the longest name of an attribute must have 6 to 255 bytes");
        for seed in self.seeds.clone() {
            match &self.kept {
                Some(kept) => self.run_seed(&mut new_layer, &kept.join(seed.to_string()), seed),
                None => {
                    let scratch = tempfile::tempdir().expect("a temporary folder can be made");
                    self.run_seed(&mut new_layer, scratch.path(), seed);
                }
            }
        }
    }

    fn run_seed<L: Layer>(&self, new_layer: &mut impl FnMut(&Path) -> Result<L>, scratch: &Path, seed: u64) {
        let (lower, plain) = (scratch.join("lower"), scratch.join("plain"));
        for folder in [&lower, &plain] {
            fs::create_dir_all(scratch)
                .and_then(|()| fs::create_dir(folder))
                .unwrap_or_else(|error| panic!("cannot make {folder:?}: {error}"));
        }
        let log = StepLog::new(seed);
        let mut rng = Rng::with_seed(seed);
        let with_own = |names: Vec<OsString>| [names, self.names.clone()].concat();
        let few = with_own(generator::few_names(&mut rng, self.longest_name));
        if seed == self.seeds.start {
            // With numbers of its own, so that a seed takes the same steps wherever it comes.
            let many = with_own(generator::many_names(&mut rng.clone(), self.longest_name));
            names::try_each([(); 2].map(|()| expect_ok(new_layer(&lower))), &lower, &many, &log);
        }
        for _ in 0..MOUNTS {
            let shared = rng.u8(..4) == 0;
            log.add(format!("start afresh{}", if shared { ", in shared mode" } else { "" }));
            let kernel = FakeKernel::new(expect_ok(new_layer(&lower)), &lower, &plain, shared);
            let random = Generator::new(rng.fork(), few.clone(), self.longest_attribute_name);
            ModelRun::new(kernel, random, &log).run(STEPS_PER_MOUNT);

            log.add("start afresh, and compare the whole tree".into());
            let mut kernel = FakeKernel::new(expect_ok(new_layer(&lower)), &lower, &plain, false);
            plain_tree(&plain).iter().for_each(|entry| kernel.compare_entry(entry, usize::MAX));
            kernel.finish();
        }
    }
}
