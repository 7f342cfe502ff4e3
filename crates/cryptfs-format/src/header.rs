//! The header: a volume's settings, and its master key wrapped for each slot.

mod attempt;
mod change;
mod document;
mod envelope;
mod error;
mod holder;
mod slot;
#[cfg(test)]
mod slot_tests;
#[cfg(test)]
mod tests;

use hmac::{Hmac, KeyInit, Mac};
use sha2::{Digest, Sha256};
use toml::{Table, Value};

use crate::kdf::{Cost, Factors, OutOfMemory};
use crate::key::SubkeyPurpose;
use crate::{Cipher, FORMAT, MasterKey, NameLimit, NotAuthentic, Passphrase, VolumeKey, encoding, random};

use document::Fields;
use envelope::{DERIVED_ONLY, Envelope, RecipientCipher};
use slot::StoredSlot;

pub use attempt::{Attempt, OfferedSecret, Shortfall};
pub use change::{MAX_RETIRED, NewSlot};
pub use envelope::Wrap;
pub use error::{HeaderCap, HeaderDamage, HeaderError, UnlockError, WrapError};
pub use holder::{HolderKind, SlotHolder};
pub use slot::{SlotAccess, SlotInfo, SlotLabel};

/// The cap on a header's size in bytes, as it is stored.
pub const MAX_LEN: usize = 256 << 10;
/// The cap on the number of slots. A slot that is split counts once for each share.
pub const MAX_SLOTS: usize = 32;

const MAC: &str = "mac";
const CHECKSUM: &str = "checksum";
const RETIRED: &str = "retired_keys";

/// A header that is well formed and undamaged. Only a key can tell whether it is authentic.
#[derive(Clone, Debug)]
pub struct Header {
    /// Every value but the MAC and the checksum, slots of unknown kinds included.
    values: Table,
    mac: [u8; 32],
    cipher: Cipher,
    name_limit: NameLimit,
    volume_id: [u8; 16],
    generation: u64,
    slots: Vec<StoredSlot>,
    /// Sealed, or empty if there are none.
    retired: Vec<u8>,
}

/// A slot's place among all of a header's slots.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct SlotIndex(pub usize);

/// Which volume a header is of, and which of its keys.
#[derive(Clone, Copy, Debug, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
pub struct Lineage {
    /// Stays through every change of the header.
    pub volume_id: [u8; 16],
    /// Counts the master keys, from 1.
    pub generation: u64,
}

impl Lineage {
    /// That of a new volume.
    pub fn generate() -> Self {
        let mut volume_id: [u8; 16] = random::public();
        volume_id[12..].copy_from_slice(&crate::page::MARK);
        Self { volume_id, generation: 1 }
    }

    /// Whether the volume was made by a release that keeps intent logs.
    pub fn is_marked(self) -> bool {
        self.volume_id.ends_with(&crate::page::MARK)
    }
}

impl Header {
    /// A header with one slot.
    pub fn new(
        key: &VolumeKey,
        Lineage { volume_id, generation }: Lineage,
        label: &SlotLabel,
        factors: &Factors,
        cost: Cost,
    ) -> Result<Self, OutOfMemory> {
        let access = SlotAccess::of(SlotHolder::derived(factors, cost)?);
        let slot = NewSlot::new(key, volume_id, &access, DERIVED_ONLY).expect("X25519 can wrap any key");
        let values = document::table([
            ("format", FORMAT.into()),
            ("volume_id", encoding::encode(&volume_id).into()),
            ("generation", i64::try_from(generation.max(1)).unwrap_or(i64::MAX).into()),
            ("cipher", key.cipher.to_string().into()),
            ("name_limit", key.name_limit.get().into()),
            ("slot", vec![slot.labelled(label)].into()),
        ]);
        Ok(Self::sealed(values, &key.master).expect("these are the values of a header"))
    }

    /// Builds the header by writing its text and parsing that, so that no header is made that could not be read again.
    fn sealed(values: Table, master: &MasterKey) -> Result<Self, HeaderError> {
        let mac = mac_of(&values, master).finalize().into_bytes().into();
        Self::parse(Self::from_values(values, mac)?.to_text().as_bytes())
    }

    /// Reads a header, given all of its file or more than [`MAX_LEN`] bytes of it.
    pub fn parse(bytes: &[u8]) -> Result<Self, HeaderError> {
        let mut values = document::parse(bytes)?;
        let checksum = values.remove(CHECKSUM);
        if checksum != Some(checksum_of(&values)) {
            return Err(HeaderError::Damaged(HeaderDamage::Checksum));
        }
        let mac = Fields(&values).bytes(MAC)?;
        values.remove(MAC);
        Self::from_values(values, mac)
    }

    fn from_values(values: Table, mac: [u8; 32]) -> Result<Self, HeaderError> {
        let fields = Fields(&values);
        fields.allow_only(&["format", "volume_id", "generation", "cipher", "name_limit", "slot", RETIRED])?;
        fields.integer("format", |format: u8| (format == FORMAT).then_some(()))?;
        let volume_id = fields.bytes("volume_id")?;
        let generation = fields.integer("generation", |number: u64| (number > 0).then_some(number))?;
        let retired = if values.contains_key(RETIRED) { fields.bytes(RETIRED)? } else { Vec::new() };
        if retired.len() > change::MAX_RETIRED_LEN {
            return Err(document::invalid(RETIRED));
        }
        let name_limit = fields.integer("name_limit", NameLimit::new)?;
        let cipher = fields.text("cipher")?;
        let cipher = cipher.parse().map_err(|_| HeaderError::Unsupported(cipher.into()))?;

        let tables = fields.tables("slot")?;
        if tables.len() > MAX_SLOTS {
            return Err(HeaderError::OverCap(HeaderCap::Slots));
        }
        let slots: Vec<_> = tables.into_iter().map(StoredSlot::read).collect::<Result<_, _>>()?;
        if slots.iter().map(|slot| slot.envelopes.len().max(1)).sum::<usize>() > MAX_SLOTS {
            return Err(HeaderError::OverCap(HeaderCap::Slots));
        }
        let header = Self { values, mac, cipher, name_limit, volume_id, generation, slots, retired };
        let costs = header.envelopes().filter_map(|envelope| Some(envelope.derivation?.cost));
        if costs.map(Cost::work_kib).sum::<u64>() > Cost::MAX_WORK_KIB {
            return Err(HeaderError::OverCap(HeaderCap::Work));
        }
        Ok(header)
    }

    fn envelopes(&self) -> impl Iterator<Item = &Envelope> {
        self.slots.iter().flat_map(|slot| &slot.envelopes)
    }

    /// Its volume and generation.
    pub fn lineage(&self) -> Lineage {
        Lineage { volume_id: self.volume_id, generation: self.generation }
    }

    /// Its slots, in their order. Without the key they are not authenticated, and recipients stay sealed.
    pub fn slot_infos(&self, key: Option<&VolumeKey>) -> Vec<SlotInfo> {
        let seal = key.map(|key| RecipientCipher::new(&key.master, self.volume_id));
        self.slots.iter().map(|slot| SlotInfo::of(slot, seal.as_ref())).collect()
    }

    /// Whether any slot or share is of this kind.
    pub fn takes(&self, kind: HolderKind) -> bool {
        self.envelopes().any(|envelope| envelope.kind == kind)
    }

    /// The header's file.
    pub fn to_text(&self) -> String {
        let mut values = self.values.clone();
        values.insert(MAC.into(), encoding::encode(&self.mac).into());
        values.insert(CHECKSUM.into(), checksum_of(&values));
        document::render(&values)
    }

    /// The least memory, in bytes, in which a secret can be tried.
    pub fn least_memory(&self) -> u64 {
        self.envelopes()
            .map(|envelope| envelope.derivation.map_or(0, |it| it.cost.memory()))
            .min()
            .unwrap_or(0)
    }

    /// Argon2's memory in KiB times its passes, for the costliest slot or share.
    pub fn most_work_kib(&self) -> u64 {
        self.envelopes().filter_map(|envelope| Some(envelope.derivation?.cost.work_kib())).max().unwrap_or(0)
    }

    /// Tries `passphrase` on every slot that needs at most `memory` bytes, and gives the first that opens. A split slot
    /// does not count.
    pub fn open_slot(
        &self,
        passphrase: &Passphrase,
        memory: u64,
    ) -> Result<(SlotIndex, VolumeKey), UnlockError> {
        let mut attempt = Attempt::new(self, memory);
        match attempt.offer(OfferedSecret::Factors(&passphrase.clone().into())) {
            Ok(Some((index, key))) if self.slots[index.0].threshold.is_none() => Ok((index, key)),
            Ok(_) => Err(attempt.failure),
            Err(NotAuthentic) => Err(UnlockError::NotAuthentic),
        }
    }

    /// Joins `master` to the header's settings, if the header was written with that key.
    pub fn verify(&self, master: MasterKey) -> Result<VolumeKey, NotAuthentic> {
        mac_of(&self.values, &master).verify_slice(&self.mac).map_err(|_| NotAuthentic)?;
        Ok(VolumeKey { master, cipher: self.cipher, name_limit: self.name_limit })
    }
}

fn mac_of(values: &Table, master: &MasterKey) -> Hmac<Sha256> {
    Hmac::<Sha256>::new_from_slice(master.subkey::<32>(SubkeyPurpose::HEADER_MAC).as_slice())
        .expect("HMAC takes any key")
        .chain_update(document::canonical(values))
}

/// Needs no key, so a damaged slot is not mistaken for a wrong passphrase.
fn checksum_of(values: &Table) -> Value {
    encoding::encode(&Sha256::digest(document::canonical(values))).into()
}
