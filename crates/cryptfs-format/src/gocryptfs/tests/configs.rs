use serde_json::{Value, json};

use super::vectors::Volume;
use crate::MasterKey;
use crate::gocryptfs::Settings;
use crate::gocryptfs::config::ConfigError::*;
use crate::gocryptfs::config::{Config, ConfigError, MAX_LEN, UnlockError};

fn edited(edit: impl FnOnce(&mut Value)) -> Result<Config, ConfigError> {
    let mut config = serde_json::from_slice(Volume::with_defaults().text("config")).unwrap();
    edit(&mut config);
    Config::parse(config.to_string().as_bytes())
}

fn with_flags(flags: &str) -> Result<Config, ConfigError> {
    edited(|config| config["FeatureFlags"] = flags.split(' ').collect())
}

#[test]
fn the_default_settings_are_those_of_the_real_program() {
    assert_eq!(edited(|config| config["Later"] = json!(1)).unwrap().settings(), Settings::default());
}

#[test]
fn flags_are_refused_by_name() {
    for (flags, error) in [
        ("HKDF Quantum", UnknownFlag("Quantum".into())),
        ("HKDF GCMIV128 EMENames raw64", UnknownFlag("raw64".into())),
        ("HKDF EMENames", MissingFlag("GCMIV128")),
        ("HKDF GCMIV128 DirIV", MissingFlag("EMENames")),
        ("XChaCha20Poly1305 EMENames", MissingFlag("HKDF")),
        ("HKDF XChaCha20Poly1305 AESSIV", ContradictoryFlags("XChaCha20Poly1305", "AESSIV")),
        ("HKDF GCMIV128 PlaintextNames DirIV", ContradictoryFlags("PlaintextNames", "DirIV")),
        ("HKDF GCMIV128 EMENames LongNameMax", Field("LongNameMax")),
    ] {
        assert_eq!(with_flags(flags).unwrap_err(), error, "{flags}");
    }
    assert_eq!(edited(|config| config["LongNameMax"] = json!(99)).unwrap_err(), MissingFlag("LongNameMax"));
}

#[test]
fn fido2_is_known_but_takes_no_passphrase() {
    let config = with_flags("HKDF GCMIV128 EMENames FIDO2").unwrap();
    assert!(config.needs_fido2());
    assert_eq!(config.unlock(b"any").unwrap_err(), UnlockError::NeedsFido2);
}

#[test]
fn a_new_passphrase_replaces_the_values_that_count_however_they_are_spelt() {
    let original = str::from_utf8(Volume::with_defaults().text("config")).unwrap().to_owned();
    let front = r#"{"EncryptedKey": "earlier", "Other": {"Salt": 1e2},"#;
    let text = original.replacen('{', front, 1).replace("\"ScryptObject", "\"\\u0053cryptObject");
    let master = MasterKey::from_bytes(&[7; 32]);
    let changed = Config::parse(text.as_bytes()).unwrap().with_passphrase(&master, b"new").unwrap();
    assert!(changed.starts_with(front.as_bytes()));
    assert_eq!(Config::parse(&changed).unwrap().unlock(b"new").unwrap().master.bytes(), master.bytes());
}

#[test]
fn other_files_are_refused() {
    assert_eq!(Config::parse(b"").unwrap_err(), Syntax);
    assert_eq!(Config::parse(b"[]").unwrap_err(), Syntax);
    assert_eq!(Config::parse(&[b'['; MAX_LEN]).unwrap_err(), Syntax);
    assert_eq!(Config::parse(&[b' '; MAX_LEN + 1]).unwrap_err(), TooLarge);
    assert_eq!(Config::parse(b"{}").unwrap_err(), Field("Version"));
    assert_eq!(Config::parse(br#"{"Version": 3}"#).unwrap_err(), Version(3));
    assert_eq!(edited(|config| config["EncryptedKey"] = json!("AAAA")).unwrap_err(), Field("EncryptedKey"));
}

#[test]
fn the_cost_is_capped_and_known_before_any_work() {
    let with = |name: &str, value: u64| edited(|config| config["ScryptObject"][name] = json!(value));
    assert_eq!(with("N", 1 << 16).unwrap().memory() >> 20, 64);
    assert_eq!(with("N", 1 << 28).unwrap().memory() >> 30, 256);
    for (name, value) in [("N", 1 << 29), ("N", 1 << 63), ("R", 1 << 32), ("P", 1 << 19), ("P", u64::MAX)] {
        assert_eq!(with(name, value).unwrap_err(), OverCap, "{name} = {value}");
    }
    for (name, value) in [("N", 0), ("N", 1), ("N", 1000), ("R", 0), ("P", 0)] {
        assert_eq!(with(name, value).unwrap_err(), Field("ScryptObject"), "{name} = {value}");
    }
    assert_eq!(with("KeyLen", 64).unwrap_err(), Field("KeyLen"));
}
