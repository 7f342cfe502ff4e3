//! Hands the target named in `CRYPTFS_FUZZ_TARGET` to libFuzzer, after writing its seeds to the
//! folder in `CRYPTFS_FUZZ_SEEDS`. Without a target it lists them all. `scripts/fuzz` drives it.

#![no_main]

use std::path::Path;
use std::sync::LazyLock;
use std::{env, fs, process};

use cryptfs_fuzz::{TARGETS, Target};

static TARGET: LazyLock<&Target> = LazyLock::new(|| {
    let Ok(name) = env::var("CRYPTFS_FUZZ_TARGET") else {
        TARGETS.iter().for_each(|target| println!("{} {}", target.name, target.max_len));
        process::exit(0);
    };
    TARGETS.iter().find(|target| target.name == name).expect("there is no such target")
});

fn write_seeds(target: &Target) {
    let Some(folder) = env::var_os("CRYPTFS_FUZZ_SEEDS") else { return };
    for (number, seed) in (target.seeds)().iter().enumerate() {
        fs::write(Path::new(&folder).join(format!("seed-{number}")), seed).expect("cannot write a seed");
    }
}

libfuzzer_sys::fuzz_target!(init: write_seeds(&TARGET), |input: &[u8]| {
    TARGET.run(input);
});
