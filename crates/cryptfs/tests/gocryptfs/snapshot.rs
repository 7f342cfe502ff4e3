//! All that programs can see of a tree, times aside.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::fs;
use std::os::unix::ffi::OsStringExt;
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use test_support::*;

#[derive(Debug, PartialEq)]
struct VisibleMetadata {
    mode: String,
    /// `None` for a folder.
    size_and_links: Option<(u64, u64)>,
    attributes: BTreeMap<OsString, Vec<u8>>,
}

fn visible_metadata(path: &Path) -> VisibleMetadata {
    let status = stat(path);
    let mut attributes = BTreeMap::new();
    if !status.is_symlink() {
        let acls = ["system.posix_acl_access", "system.posix_acl_default"].map(OsString::from);
        attributes.extend(acls.into_iter().filter_map(|acl| Some((acl.clone(), attribute(path, acl).ok()?))));
        attributes.extend(
            attribute_names(path).into_iter().map(|name| (name.clone(), attribute(path, name).unwrap())),
        );
    }
    let size_and_links = (!status.is_dir()).then(|| (status.len(), status.nlink()));
    VisibleMetadata { mode: format!("{:o}", status.mode()), size_and_links, attributes }
}

fn contents(path: &Path) -> Vec<u8> {
    match stat(path).file_type() {
        kind if kind.is_file() => fs::read(path).unwrap_or_else(|error| panic!("reading {path:?}: {error}")),
        kind if kind.is_symlink() => fs::read_link(path).unwrap().into_os_string().into_vec(),
        _ => Vec::new(),
    }
}

#[track_caller]
pub fn assert_same_tree(view: &Path, plain: &Path) {
    let paths = walk(plain);
    assert_eq!(walk(view), paths);
    for path in paths {
        let (found, expected) = (view.join(&path), plain.join(&path));
        assert_eq!(visible_metadata(&found), visible_metadata(&expected), "{found:?}");
        assert_same(&contents(&found), &contents(&expected), found);
    }
}
