//! What the resolver makes of each kind of stored name.

use std::ffi::OsString;
use std::os::unix::ffi::OsStringExt;

use cryptfs_format::name::{NameCipher, conflict_name, made_up_names, side_file};
use cryptfs_format::{MasterKey, NameLimit};
use cryptfs_layers::{NameResolver, Resolved};
use wrapfs::StoredName;

use crate::memory::MemoryFolder;

#[test]
fn each_kind_of_name_is_told_apart() {
    let seal = |master: &MasterKey, name: &str| {
        let cipher = NameCipher::new(master, NameLimit::MAX);
        cipher.seal(cipher.root_id(), name.as_bytes()).entry.into_bytes()
    };
    let (ours, theirs) = (crate::key().master, MasterKey::from_bytes(&[8; 32]));
    let (note, long) = (seal(&ours, "note"), seal(&ours, &"n".repeat(200)));
    let copy = [&note[..], b" (2)"].concat();
    let shown = OsString::from_vec(conflict_name(b"note", &copy));
    let cases = [
        (copy, Resolved::ConflictCopy { shown, original: "note".into() }),
        ([&note[..], b".partial"].concat(), Resolved::Reserved),
        (note, Resolved::Entry("note".into())),
        (side_file(&seal(&ours, &"m".repeat(200))).unwrap(), Resolved::SideFile),
        (long.clone(), Resolved::Nameless(OsString::from_vec(made_up_names(&long).next().unwrap()))),
        (b".DS_Store".into(), Resolved::Litter),
        (b"cryptfs.toml".into(), Resolved::Reserved),
        (seal(&theirs, "note"), Resolved::Foreign),
    ];
    let (layer, state, root) = (crate::layer(), Default::default(), MemoryFolder::default());
    root.entries.lock().extend(cases.iter().map(|(stored, _)| (stored.clone(), Vec::new())));
    for (stored, expected) in cases {
        assert_eq!(layer.resolve(&state, &root, &StoredName::new(stored).unwrap()).unwrap(), expected);
    }
}
