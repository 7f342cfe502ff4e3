//! Parsers for the values of flags, which fstab and a login list share with the command line. An error says what to give.

use std::ops::RangeInclusive;
use std::time::Duration;

use clap::builder::{PossibleValuesParser, TypedValueParser};
use cryptfs_volume::keys::{KdfCost, SlotLabel};
use cryptfs_volume::{Cipher, KeyName, NameLimit};

use crate::trust::Fingerprint;

const LONGEST_DURATION: Duration = Duration::from_secs(3660 * 24 * 60 * 60);
/// The largest image still fits into a file on ext4.
const CONTAINER_SIZES: RangeInclusive<u64> = 32 << 20..=15 << 40;

/// A positive number of whole seconds, spelt with units.
pub fn duration(text: &str) -> Result<Duration, String> {
    let time = humantime::parse_duration(text).ok().filter(|time| time.subsec_nanos() == 0);
    time.filter(|time| !time.is_zero() && *time <= LONGEST_DURATION)
        .ok_or_else(|| "give a number and a unit, such as 90s, 15m, 8h or 7d, of up to ten years".into())
}

/// The size of a container, in whole MiB. The units count in powers of 1,024.
pub fn container_size(text: &str) -> Result<u64, String> {
    let size = parse_size::Config::new().with_binary().parse_size(text).ok();
    size.filter(|size| CONTAINER_SIZES.contains(size) && !text.starts_with('+'))
        .map(|size| size.next_multiple_of(1 << 20))
        .ok_or_else(|| {
            "give the whole size as a number and a unit, such as 500M, 20G or 2T, from 32M to 15T".into()
        })
}

/// The value of `--name`.
pub fn key_name(text: &str) -> Result<KeyName, String> {
    KeyName::new(text).ok_or_else(|| {
        format!("give up to {} small letters, digits, hyphens and underscores", KeyName::MAX_LEN)
    })
}

/// The value of `--accept-key`.
pub fn fingerprint(text: &str) -> Result<Fingerprint, String> {
    Fingerprint::try_from(text.to_owned())
        .map_err(|_| "give the 32 hexadecimal digits of a fingerprint".into())
}

/// The value of `--label`.
pub fn label(text: &str) -> Result<SlotLabel, String> {
    SlotLabel::new(text)
        .ok_or_else(|| format!("give 1 to {} bytes without control characters", SlotLabel::MAX_LEN))
}

pub fn cipher() -> impl TypedValueParser<Value = Cipher> {
    PossibleValuesParser::new(Cipher::ALL.map(<&str>::from)).try_map(|name| name.parse::<Cipher>())
}

pub fn name_limit(text: &str) -> Result<NameLimit, String> {
    let limit = text.parse().ok().and_then(NameLimit::new);
    limit.ok_or_else(|| format!("give a number from {} to {}", NameLimit::MIN.get(), NameLimit::MAX.get()))
}

pub fn kdf_cost() -> impl TypedValueParser<Value = KdfCost> {
    PossibleValuesParser::new(["low"]).map(|_| KdfCost::Low)
}
