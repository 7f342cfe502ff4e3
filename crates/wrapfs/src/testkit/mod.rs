//! Tests a layer without a mount or root.

mod client;
mod compare;
mod driver;
mod steps;

use std::fs;
use std::path::Path;

use fastrand::Rng;

use self::client::Client;
pub use self::driver::{Driver, DriverFile};
use self::steps::Run;
use crate::Layer;

/// Makes the same seeded random operations through a layer and on a plain folder, and compares
/// every result. From time to time it starts afresh on what is stored, as a new mount would, and
/// compares the whole trees.
///
/// `scratch` is an empty folder on a file system with hard links and `user.*` attributes. What
/// the layer stored is left in its subfolder `lower`.
///
/// # Panics
/// At the first difference, or if a node is never let go. The steps taken are printed.
pub fn compare_with_plain_folder<L: Layer>(
    new_layer: impl Fn() -> L,
    scratch: &Path,
    seed: u64,
    steps: usize,
) {
    const STEPS_PER_MOUNT: usize = 250;
    let (lower, plain) = (scratch.join("lower"), scratch.join("plain"));
    for folder in [&lower, &plain] {
        fs::create_dir(folder).expect("the scratch folder must be empty and writable");
    }
    let mut rng = Rng::with_seed(seed);
    for first in (0..steps).step_by(STEPS_PER_MOUNT) {
        let shared = rng.u8(..4) == 0;
        println!("seed {seed}: mount at step {first}, shared: {shared}");
        let mut run = Run::new(Client::new(new_layer(), &lower, &plain, shared), rng.fork());
        for _ in first..steps.min(first + STEPS_PER_MOUNT) {
            run.step();
        }
        run.finish();

        let mut client = Client::new(new_layer(), &lower, &plain, false);
        client.compare_tree(&plain);
        client.finish();
    }
}

#[cfg(test)]
mod tests {
    use std::io::Result;

    use super::compare_with_plain_folder;
    use crate::{Layer, LowerFile};

    struct Unchanged;

    impl Layer for Unchanged {
        type Folder = ();
        type File = ();
    }

    #[test]
    fn the_template_behaves_as_a_plain_folder() {
        for seed in 0..4 {
            compare_with_plain_folder(|| Unchanged, tempfile::tempdir().unwrap().path(), seed, 1000);
        }
    }

    struct NeverPunches;

    impl Layer for NeverPunches {
        type Folder = ();
        type File = ();

        fn punch_hole(&self, _: &(), _: &dyn LowerFile, _: std::ops::Range<u64>) -> Result<()> {
            Ok(())
        }
    }

    #[test]
    #[should_panic(expected = "first wrong byte")]
    fn a_faulty_layer_is_caught() {
        compare_with_plain_folder(|| NeverPunches, tempfile::tempdir().unwrap().path(), 0, 1000);
    }
}
