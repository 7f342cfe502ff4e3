use cryptfs_format::{Cipher, NameLimit, VolumeKey};
use cryptfs_layers::Native;
use wrapfs::testkit::ModelTest;

/// `CRYPTFS_MODEL_SEEDS=1000` makes a long run of these.
fn compare(key: &VolumeKey, strict: bool, first_seed: u64) {
    let seeds = std::env::var("CRYPTFS_MODEL_SEEDS").map_or(3, |count| count.parse().unwrap());
    ModelTest::default().seeds(first_seed..first_seed + seeds).run(|_| Ok(Native::new(key).strict(strict)));
}

#[test]
fn aegis_behaves_as_a_plain_folder() {
    compare(&crate::key(), false, 0);
}

#[test]
fn strict_mode_refuses_nothing_that_it_wrote() {
    compare(&crate::key(), true, 1 << 16);
}

#[test]
fn xchacha_with_the_lowest_name_limit_behaves_as_a_plain_folder() {
    compare(
        &VolumeKey { cipher: Cipher::XChaCha20Poly1305, name_limit: NameLimit::MIN, ..crate::key() },
        false,
        1 << 32,
    );
}
