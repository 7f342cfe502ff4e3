//! The header: a volume's settings, and its master key wrapped for each passphrase.

mod document;
mod error;
mod fields;
mod slot;
#[cfg(test)]
mod tests;

use hmac::{Hmac, KeyInit, Mac};
use sha2::{Digest, Sha256};
use toml::{Table, Value};

use crate::kdf::{Cost, OutOfMemory};
use crate::key::Purpose;
use crate::{Cipher, FORMAT, MasterKey, NameLimit, NotAuthentic, Passphrase, VolumeKey, encoding, random};
use fields::Fields;
use slot::PassphraseSlot;

pub use error::{Cap, Damage, HeaderError, UnlockError};
pub use slot::SlotLabel;

/// The cap on a header's size in bytes, as it is stored.
pub const MAX_LEN: usize = 256 << 10;
/// The cap on the number of slots.
pub const MAX_SLOTS: usize = 32;

const MAC: &str = "mac";
const CHECKSUM: &str = "checksum";

/// A header that is well formed and undamaged. Only a key can tell whether it is authentic.
#[derive(Clone, Debug)]
pub struct Header {
    /// Every value but the MAC and the checksum, slots of unknown kinds included.
    values: Table,
    mac: [u8; 32],
    cipher: Cipher,
    name_limit: NameLimit,
    slots: Vec<(SlotIndex, PassphraseSlot)>,
}

/// A slot's place among all of a header's slots.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct SlotIndex(usize);

impl Header {
    /// The header of a new volume, with one passphrase slot.
    pub fn new(
        key: &VolumeKey,
        label: &SlotLabel,
        passphrase: &Passphrase,
        cost: Cost,
    ) -> Result<Self, OutOfMemory> {
        let volume_id = random::public();
        let slot = slot::wrap(&key.master, &volume_id, label, passphrase, cost)?;
        let values = fields::table([
            ("format", FORMAT.into()),
            ("volume_id", encoding::encode(&volume_id).into()),
            ("generation", 1.into()),
            ("cipher", key.cipher.name().into()),
            ("name_limit", key.name_limit.get().into()),
            ("slot", vec![slot].into()),
        ]);
        Ok(Self::sealed(values, &key.master))
    }

    /// This header with `passphrase` in one slot, which keeps its label and cost. The key and the slot
    /// must have come from [`open_slot`](Self::open_slot).
    pub fn with_passphrase(
        &self,
        key: &VolumeKey,
        index: SlotIndex,
        passphrase: &Passphrase,
    ) -> Result<Self, OutOfMemory> {
        let (_, old) = self.slots.iter().find(|(at, _)| *at == index).expect("the slot is this header's");
        let volume_id = Fields::of(&self.values).bytes("volume_id").expect("the fields have been checked");
        let mut values = self.values.clone();
        values["slot"][index.0] =
            slot::wrap(&key.master, &volume_id, &old.label, passphrase, old.cost)?.into();
        Ok(Self::sealed(values, &key.master))
    }

    fn sealed(values: Table, master: &MasterKey) -> Self {
        let mac = mac_of(&values, master).finalize().into_bytes().into();
        Self::from_values(values, mac).expect("these are the values of a header")
    }

    /// Reads a header, given all of its file or more than [`MAX_LEN`] bytes of it.
    pub fn parse(bytes: &[u8]) -> Result<Self, HeaderError> {
        let mut values = document::parse(bytes)?;
        let checksum = values.remove(CHECKSUM);
        if checksum != Some(checksum_of(&values)) {
            return Err(HeaderError::Damaged(Damage::Checksum));
        }
        let mac = Fields::of(&values).bytes(MAC)?;
        values.remove(MAC);
        Self::from_values(values, mac)
    }

    fn from_values(values: Table, mac: [u8; 32]) -> Result<Self, HeaderError> {
        let fields = Fields::of(&values);
        fields.allow_only(&["format", "volume_id", "generation", "cipher", "name_limit", "slot"])?;
        fields.integer("format", |format: u8| (format == FORMAT).then_some(()))?;
        fields.bytes::<[u8; 16]>("volume_id")?;
        fields.integer("generation", |generation: u64| (generation > 0).then_some(()))?;
        let name_limit = fields.integer("name_limit", NameLimit::new)?;
        let cipher = fields.text("cipher")?;
        let cipher = Cipher::from_name(cipher).ok_or_else(|| HeaderError::Unsupported(cipher.into()))?;

        let tables = fields.tables("slot")?;
        if tables.len() > MAX_SLOTS {
            return Err(HeaderError::OverCap(Cap::Slots));
        }
        let mut slots = Vec::new();
        for (index, table) in tables.into_iter().enumerate() {
            slots.extend(PassphraseSlot::read(table)?.map(|slot| (SlotIndex(index), slot)));
        }
        if slots.iter().map(|(_, slot)| slot.cost.work_kib()).sum::<u64>() > Cost::MAX_WORK_KIB {
            return Err(HeaderError::OverCap(Cap::Work));
        }
        Ok(Self { values, mac, cipher, name_limit, slots })
    }

    /// The header's file.
    pub fn to_text(&self) -> String {
        let mut values = self.values.clone();
        values.insert(MAC.into(), encoding::encode(&self.mac).into());
        values.insert(CHECKSUM.into(), checksum_of(&values));
        document::render(&values)
    }

    /// The least memory, in bytes, in which a passphrase can be tried.
    pub fn least_memory(&self) -> u64 {
        self.slots.iter().map(|(_, slot)| slot.cost.memory()).min().unwrap_or(0)
    }

    /// Tries `passphrase` on every slot that needs at most `memory` bytes.
    pub fn unlock(&self, passphrase: &Passphrase, memory: u64) -> Result<VolumeKey, UnlockError> {
        self.open_slot(passphrase, memory).map(|(_, key)| key)
    }

    /// Like [`unlock`](Self::unlock), and also tells the first slot that opened.
    pub fn open_slot(
        &self,
        passphrase: &Passphrase,
        memory: u64,
    ) -> Result<(SlotIndex, VolumeKey), UnlockError> {
        let mut failure = UnlockError::WrongPassphrase;
        for (index, slot) in &self.slots {
            match slot.open(passphrase, memory) {
                Ok(master) => {
                    return Ok((
                        *index,
                        self.verify(master).map_err(|NotAuthentic| UnlockError::NotAuthentic)?,
                    ));
                }
                Err(UnlockError::WrongPassphrase) => {}
                Err(other) => failure = other,
            }
        }
        Err(failure)
    }

    /// Joins `master` to the header's settings, if the header was written with that key.
    pub fn verify(&self, master: MasterKey) -> Result<VolumeKey, NotAuthentic> {
        mac_of(&self.values, &master).verify_slice(&self.mac).map_err(|_| NotAuthentic)?;
        Ok(VolumeKey { master, cipher: self.cipher, name_limit: self.name_limit })
    }
}

fn mac_of(values: &Table, master: &MasterKey) -> Hmac<Sha256> {
    Hmac::<Sha256>::new_from_slice(master.subkey::<32>(Purpose::HeaderMac).as_slice())
        .expect("HMAC takes any key")
        .chain_update(document::canonical(values))
}

/// Needs no key, so a damaged slot is not mistaken for a wrong passphrase.
fn checksum_of(values: &Table) -> Value {
    encoding::encode(&Sha256::digest(document::canonical(values))).into()
}
