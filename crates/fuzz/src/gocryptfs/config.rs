//! `gocryptfs.conf`.

use cryptfs_format::gocryptfs::config::{Config, ConfigError, MAX_SCRYPT_WORK};
use cryptfs_format::gocryptfs::{Cipher, Key, Names};
use serde_json::{Value, json};

use crate::input::Input;
use crate::{Outcome, Target, master};

pub const TARGET: Target = Target {
    name: "gocryptfs-config",
    max_len: 1024,
    seeds,
    quick_runs: 3000,
    outcomes: &["parsed", "unknown flag", "over the cap", "refused"],
    check,
};

fn seeds() -> Vec<Vec<u8>> {
    let seed = |flags: &str, n: u64, long_name_max: u8| {
        let key = "A".repeat(if flags.contains("HKDF") { 86 } else { 80 });
        let config = json!({
            "EncryptedKey": if flags.contains("HKDF") { key + "==" } else { key },
            "ScryptObject": { "Salt": "AAAA", "N": n, "R": 8, "P": 1, "KeyLen": 32 },
            "Version": 2,
            "FeatureFlags": Vec::from_iter(flags.split(' ')),
            "LongNameMax": long_name_max,
        });
        config.to_string().into_bytes()
    };
    vec![
        seed("HKDF GCMIV128 DirIV EMENames LongNames Raw64", 2, 0),
        seed("HKDF XChaCha20Poly1305 EMENames LongNameMax FIDO2", 4, 62),
        seed("GCMIV128 AESSIV PlaintextNames", 2, 0),
        seed("HKDF GCMIV128 EMENames", 1 << 29, 0),
    ]
}

fn check(input: Input<'_>) -> Outcome {
    let bytes = input.rest();
    let json = serde_json::from_slice(bytes).unwrap_or(Value::Null);
    let has = |flag: &str| json["FeatureFlags"].as_array().unwrap().contains(&flag.into());
    let config = match Config::parse(bytes) {
        Ok(config) => config,
        Err(ConfigError::UnknownFlag(flag)) => {
            assert!(has(&flag));
            return "unknown flag";
        }
        Err(ConfigError::OverCap) => return "over the cap",
        Err(_) => return "refused",
    };
    let settings = config.settings();
    assert_eq!(json["Version"], 2);
    assert_eq!(settings.names == Names::Plain, has("PlaintextNames"));
    assert_eq!(settings.names != Names::Plain, has("EMENames"));
    assert_eq!(settings.cipher == Cipher::AesSiv, has("AESSIV"));
    assert_eq!(settings.cipher == Cipher::XChaCha20Poly1305, has("XChaCha20Poly1305"));
    assert_eq!(Key::from_bytes(&Key { master: master(), settings }.to_bytes()).unwrap().settings, settings);

    let work: u64 = ["N", "R", "P"].iter().map(|name| json["ScryptObject"][name].as_u64().unwrap()).product();
    assert!(128 * work <= MAX_SCRYPT_WORK && config.memory() <= 2 * MAX_SCRYPT_WORK);
    if work <= 256 {
        assert!(config.unlock(b"a guess").is_err());
        let changed = config.with_passphrase(&master(), b"new").unwrap();
        let mut after: Value = serde_json::from_slice(&changed).unwrap();
        after["EncryptedKey"] = json["EncryptedKey"].clone();
        after["ScryptObject"]["Salt"] = json["ScryptObject"]["Salt"].clone();
        assert_eq!(after, json, "a new passphrase changes another field");
    }
    "parsed"
}
