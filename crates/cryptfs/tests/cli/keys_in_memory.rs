//! Keys as a daemon holds them.

use std::collections::HashSet;

use cryptfs_format::gocryptfs::{self, Base64, Names, Settings};
use cryptfs_format::{Cipher, MasterKey, NameLimit, VolumeKey};
use cryptfs_layers::{Gocryptfs, Native};
use cryptfs_volume::{Key, keys_are_locked};
use rustix::process::{Resource, Rlimit, setrlimit};
use test_support::{MOUNT_NEW, as_root};

/// Each differs from the others in the master key or in a setting. They are made one at a time.
fn keys() -> impl Iterator<Item = Key> {
    [1, 2].into_iter().flat_map(|byte| {
        let master = MasterKey::from_bytes(&[byte; 32]);
        let mut keys = Vec::new();
        for (cipher, name_limit) in
            Cipher::ALL.into_iter().flat_map(|it| [(it, NameLimit::MIN), (it, NameLimit::MAX)])
        {
            keys.push(Key::Native(VolumeKey { master: master.clone(), cipher, name_limit }));
        }
        let usual = Settings::default();
        let ciphers = gocryptfs::Cipher::ALL.map(|cipher| Settings { cipher, ..usual });
        let others = [
            Settings { hkdf: false, ..usual },
            Settings { names: Names::Plain, ..usual },
            Settings { base64: Base64::Padded, ..usual },
        ];
        for settings in ciphers.into_iter().chain(others) {
            keys.push(Key::Gocryptfs(gocryptfs::Key { master: master.clone(), settings }));
        }
        keys
    })
}

#[test]
fn an_identity_survives_the_way_to_the_daemon_and_tells_every_difference() {
    let mut seen = HashSet::new();
    for key in keys() {
        let bytes = key.to_bytes();
        assert_eq!(Key::from_bytes(&bytes).unwrap().identity(), key.identity());
        assert!(seen.insert(key.identity()));
        assert!((0..bytes.len()).all(|len| Key::from_bytes(&bytes[..len]).is_none()));
        assert!(Key::from_bytes(&[&[9], &bytes[1..]].concat()).is_none());
    }
}

#[test]
fn a_volumes_keys_fit_sixteen_pages_and_a_refusal_is_only_noted() {
    as_root(|root| {
        // Root has no limit.
        root.as_user(|_| {
            for limit in [16 * rustix::param::page_size() as u64, 0] {
                setrlimit(Resource::Memlock, Rlimit { current: Some(limit), maximum: Some(limit) }).unwrap();
                for key in keys() {
                    let _layer: Box<dyn Send> = match &key {
                        Key::Native(key) => Box::new(Native::new(key)),
                        Key::Gocryptfs(key) => Box::new(Gocryptfs::new(key)),
                    };
                    assert_eq!(keys_are_locked(), limit > 0);
                }
                assert!(keys_are_locked(), "none is left");
            }
        });
    });
}

#[test]
fn a_low_soft_limit_does_not_let_a_key_swap() {
    as_root(|root| {
        root.as_user(|shell| {
            setrlimit(Resource::Memlock, Rlimit { current: Some(0), maximum: Some(1 << 20) }).unwrap();
            shell.ok(MOUNT_NEW);
            assert_eq!(shell.status("view")["warnings"], serde_json::json!([]));
        });
    });
}
