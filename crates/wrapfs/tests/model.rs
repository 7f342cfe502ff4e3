//! The test kit passes the template itself, and catches the mistakes that layers make.

use std::ffi::{OsStr, OsString};
use std::io::Result;
use std::ops::Range;
use std::os::unix::ffi::OsStrExt;
use std::panic::catch_unwind;

use test_support::User;
use wrapfs::testkit::ModelTest;
use wrapfs::{Durability, Layer, LowerFile, LowerFolder, Region, StoredName};

#[derive(Clone, Copy, Debug, PartialEq)]
enum Mistake {
    None,
    FoldsCase,
    ListsNothing,
    RefusesPercent,
    LeaksSideFiles,
    IgnoresOutside,
    LengthensNames,
    MiscountsTargets,
    LosesValues,
    MiscountsSizes,
    /// Forgets that a gap is stored as zeros.
    InvertsBytes,
    NeverPunches,
    SeesOnlyHoles,
}

impl Mistake {
    fn mask(self) -> u8 {
        if self == Self::InvertsBytes { 0xff } else { 0 }
    }
}

impl Layer for Mistake {
    type Folder = ();
    type File = ();

    fn stored_name(&self, _: &(), _: &dyn LowerFolder, name: &OsStr) -> Result<StoredName> {
        StoredName::new(match self {
            Self::FoldsCase => name.as_bytes().to_ascii_lowercase(),
            Self::RefusesPercent if name.as_bytes().contains(&b'%') => Vec::new(),
            Self::LengthensNames => name.as_bytes().repeat(2),
            _ => name.as_bytes().to_vec(),
        })
    }

    fn clear_name(&self, _: &(), _: &dyn LowerFolder, stored: &StoredName) -> Result<Option<OsString>> {
        let stored = stored.as_bytes();
        let len = if *self == Self::LengthensNames { stored.len() / 2 } else { stored.len() };
        Ok((*self != Self::ListsNothing && !stored.starts_with(b"side "))
            .then(|| OsStr::from_bytes(&stored[..len]).into()))
    }

    fn before_create(&self, _: &(), below: &dyn LowerFolder, name: &OsStr, _: &StoredName) -> Result<()> {
        let side = StoredName::new(format!("side {}", name.len()))?;
        if *self == Self::LeaksSideFiles {
            below.write_side_file(&side, b"", Durability::Unsynced)
        } else {
            Ok(())
        }
    }

    fn changed_outside(&self, _: &(), below: &dyn LowerFolder, stored: &StoredName) -> Result<Vec<OsString>> {
        let is_missed = *self == Self::IgnoresOutside && !below.contains(stored)?;
        Ok(self.clear_name(&(), below, stored)?.filter(|_| !is_missed).into_iter().collect())
    }

    fn clear_target_len(&self, len: u64) -> u64 {
        len + u64::from(*self == Self::MiscountsTargets)
    }

    fn clear_attribute_value(&self, _: &[u8], stored: &[u8]) -> Result<Vec<u8>> {
        Ok(if *self == Self::LosesValues { Vec::new() } else { stored.to_vec() })
    }

    fn clear_size(&self, size: u64) -> u64 {
        if *self == Self::MiscountsSizes { size.next_multiple_of(2) } else { size }
    }

    fn read(&self, _: &(), below: &dyn LowerFile, buffer: &mut [u8], offset: u64) -> Result<usize> {
        let len = below.read_at(buffer, offset)?;
        if self.mask() != 0 {
            buffer.iter_mut().for_each(|byte| *byte ^= self.mask());
        }
        Ok(len)
    }

    fn write(&self, _: &(), below: &dyn LowerFile, data: &[u8], offset: u64) -> Result<()> {
        below.write_at(&data.iter().map(|byte| byte ^ self.mask()).collect::<Vec<_>>(), offset)
    }

    fn punch_hole(&self, _: &(), below: &dyn LowerFile, range: Range<u64>) -> Result<()> {
        if *self == Self::NeverPunches { Ok(()) } else { below.punch_hole(range) }
    }

    fn find_region(&self, _: &(), below: &dyn LowerFile, region: Region, offset: u64) -> Result<Option<u64>> {
        if *self == Self::SeesOnlyHoles { Ok(None) } else { below.find_region(region, offset) }
    }
}

#[test]
fn the_template_behaves_as_a_plain_folder_for_an_ordinary_user() {
    test_support::sandbox(std::env::current_exe().unwrap(), |_| {
        User::nobody().run(|| ModelTest::default().run(|_| Ok(Mistake::None)));
    });
}

#[test]
fn a_layer_that_lengthens_names_passes_within_its_limit() {
    ModelTest::default().seeds(0..1).longest_name(127).run(|_| Ok(Mistake::LengthensNames));
}

#[test]
fn each_mistake_is_caught_and_named() {
    for (mistake, words) in [
        (Mistake::FoldsCase, "should list that name alone"),
        (Mistake::RefusesPercent, "Invalid argument"),
        (Mistake::LeaksSideFiles, "a side file outlives its entry"),
        (Mistake::IgnoresOutside, "that another program removed"),
        (Mistake::ListsNothing, "clear_name lists []"),
        (Mistake::LengthensNames, "ModelTest::longest_name"),
        (Mistake::MiscountsTargets, "clear_target_len gives"),
        (Mistake::LosesValues, "clear_attribute_value does not undo"),
        (Mistake::MiscountsSizes, "clear_size gives"),
        (Mistake::InvertsBytes, "reads as 0xff, and should be 0x00"),
        (Mistake::NeverPunches, "and should be 0x00"),
        (Mistake::SeesOnlyHoles, "a hole, and it holds data"),
    ] {
        let panic = catch_unwind(|| ModelTest::default().run(|_| Ok(mistake))).expect_err(words);
        let message = panic.downcast_ref::<String>().map(String::as_str).or(panic.downcast_ref().copied());
        assert!(message.unwrap().contains(words), "{mistake:?}: {message:?}");
    }
}

#[test]
#[should_panic(expected = "needs a seed")]
fn a_test_of_nothing_is_refused() {
    ModelTest::default().seeds(3..3).run(|_| Ok(Mistake::None));
}
