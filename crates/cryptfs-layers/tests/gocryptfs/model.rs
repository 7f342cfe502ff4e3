use std::fs;
use std::num::NonZeroU8;

use cryptfs_format::gocryptfs::name::FOLDER_IV_FILE;
use cryptfs_format::gocryptfs::{Base64, Cipher, Names, Settings, attribute};
use wrapfs::testkit::ModelTest;

/// `CRYPTFS_MODEL_SEEDS=1000` makes a long run of these.
fn compare(settings: Settings, first_seed: u64) {
    let seeds = std::env::var("CRYPTFS_MODEL_SEEDS").map_or(1, |count| count.parse().unwrap());
    let test = ModelTest::default().seeds(first_seed..first_seed + seeds);
    test.longest_attribute_name(attribute::MAX_NAME_LEN).run(|lower| {
        if matches!(settings.names, Names::Encrypted { folder_ivs: true, .. }) {
            fs::write(lower.join(FOLDER_IV_FILE), [1; 16])?;
        }
        Ok(crate::layer_with(settings))
    });
}

fn encrypted(folder_ivs: bool, long_name_max: u8) -> Names {
    Names::Encrypted { folder_ivs, long_name_max: NonZeroU8::new(long_name_max).unwrap() }
}

#[test]
fn the_default_behaves_as_a_plain_folder() {
    compare(Settings::default(), 0);
}

#[test]
fn xchacha_with_deterministic_names_behaves_as_a_plain_folder() {
    let cipher = Cipher::XChaCha20Poly1305;
    compare(Settings { cipher, names: encrypted(false, 100), ..Settings::default() }, 1 << 16);
}

#[test]
fn siv_with_the_lowest_name_limit_behaves_as_a_plain_folder() {
    compare(Settings { cipher: Cipher::AesSiv, names: encrypted(true, 62), ..Settings::default() }, 2 << 16);
}

#[test]
fn plain_names_behave_as_a_plain_folder() {
    compare(Settings { names: Names::Plain, base64: Base64::Padded, ..Settings::default() }, 3 << 16);
}

#[test]
fn a_volume_from_before_hkdf_behaves_as_a_plain_folder() {
    compare(Settings { hkdf: false, ..Settings::default() }, 4 << 16);
}
