//! Stores names, link targets and contents in rot13.
//!
//! `cargo run --example rot13 -- LOWER VIEW`

use std::ffi::{OsStr, OsString};
use std::io::Result;
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::process::ExitCode;

use wrapfs::{Layer, LowerFile, LowerFolder, StoredName};

/// Moves each letter 13 places on in the alphabet. Doing that twice undoes it.
fn rotate(byte: u8) -> u8 {
    match byte {
        b'a'..=b'm' | b'A'..=b'M' => byte + 13,
        b'n'..=b'z' | b'N'..=b'Z' => byte - 13,
        other => other,
    }
}

fn rotated(bytes: &[u8]) -> Vec<u8> {
    bytes.iter().copied().map(rotate).collect()
}

/// The layer.
pub struct Rot13;

impl Layer for Rot13 {
    type Folder = ();
    type File = ();

    fn stored_name(&self, _: &(), _: &dyn LowerFolder, name: &OsStr) -> Result<StoredName> {
        StoredName::new(rotated(name.as_bytes()))
    }

    fn clear_name(&self, _: &(), _: &dyn LowerFolder, stored: &StoredName) -> Result<Option<OsString>> {
        Ok(Some(OsString::from_vec(rotated(stored.as_bytes()))))
    }

    fn stored_target(&self, target: &[u8]) -> Result<Vec<u8>> {
        Ok(rotated(target))
    }

    fn clear_target(&self, stored: &[u8]) -> Result<Vec<u8>> {
        Ok(rotated(stored))
    }

    fn read(&self, _: &(), below: &dyn LowerFile, buffer: &mut [u8], offset: u64) -> Result<usize> {
        let len = below.read_at(buffer, offset)?;
        buffer[..len].iter_mut().for_each(|byte| *byte = rotate(*byte));
        Ok(len)
    }

    fn write(&self, _: &(), below: &dyn LowerFile, data: &[u8], offset: u64) -> Result<()> {
        below.write_at(&rotated(data), offset)
    }
}

fn main() -> ExitCode {
    wrapfs::run(std::env::args_os(), |_lower| Ok(Rot13))
}

#[test]
fn rot13_behaves_as_a_plain_folder() {
    wrapfs::testkit::ModelTest::default().run(|_lower| Ok(Rot13));
}
