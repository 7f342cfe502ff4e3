//! Shared mappings.

use std::fs;
use std::os::unix::fs::FileExt;

use test_support::*;

fn a_mapping_and_a_descriptor_see_each_others_writes(sandbox: &Sandbox) {
    let mut view = sandbox.volume("lower").mount("");
    let mut expected = noise(1, 5 * PAGE + 3);
    fs::write(view.join("file"), &expected).unwrap();
    view.remount();

    let file = open_rw(view.join("file"));
    let mut mapping = map_shared(&file);
    assert_same(&mapping, &expected, "the mapping");
    mapping[PAGE - 3..][..6].copy_from_slice(b"mapped");
    expected[PAGE - 3..][..6].copy_from_slice(b"mapped");
    assert_holds(view.join("file"), &expected);

    file.write_all_at(b"written", 3 * 4096 - 2).unwrap();
    expected[3 * 4096 - 2..][..7].copy_from_slice(b"written");
    assert_same(&mapping, &expected, "the mapping");
    mapping.flush().unwrap();
    drop((mapping, file));
    now_and_after_remount(&mut view, |view| assert_holds(view.join("file"), &expected));
}

fn a_mapping_is_written_after_its_file_was_closed_and_made_read_only(sandbox: &Sandbox) {
    let mut view = sandbox.volume("lower").mount("");
    let expected = noise(1, MIB + 1);
    let file = open_rw(view.join("file"));
    file.set_len(expected.len() as u64).unwrap();
    let mut mapping = map_shared(&file);
    drop(file);
    chmod(view.join("file"), 0o444);
    fs::rename(view.join("file"), view.join("moved")).unwrap();
    mapping.copy_from_slice(&expected);
    drop(mapping);
    now_and_after_remount(&mut view, |view| assert_holds(view.join("moved"), &expected));
}

test_as_root_and_user!(
    a_mapping_and_a_descriptor_see_each_others_writes,
    a_mapping_is_written_after_its_file_was_closed_and_made_read_only,
);
