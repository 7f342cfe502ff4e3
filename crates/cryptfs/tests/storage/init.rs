//! What making and mounting a volume find out about the storage.

use std::fs;
use std::path::Path;

use test_support::{Case, LongNames, Quirks, Run, Volume, names_in, run};

use crate::{assert_has, cryptfs, said};

fn limited(long_names: LongNames) -> Quirks {
    Quirks { long_names, ..Quirks::default() }
}

#[track_caller]
fn assert_limit(lower: &Path, limit: u8) {
    assert_has(&fs::read_to_string(lower.join("cryptfs.toml")).unwrap(), &format!("name_limit = {limit}\n"));
}

#[test]
fn init_picks_a_limit_that_leaves_room_and_leaves_nothing_behind() {
    run(|sandbox| {
        let cases = [
            (LongNames::Taken, 204),
            (LongNames::Reported(143), 98),
            (LongNames::Unreported(143), 98),
            (LongNames::Cut(143), 98),
            (LongNames::Unreported(55), 55),
        ];
        for (number, (long_names, limit)) in cases.into_iter().enumerate() {
            let storage = limited(long_names).mount(sandbox, &number.to_string());
            let notes = said(&mut cryptfs(sandbox, "init", &storage.join("lower")), 0);
            assert_eq!(notes.lines().count(), usize::from(limit != 204), "{notes}");
            assert_limit(&storage.join("lower"), limit);
            assert_eq!(names_in(&storage), ["lower"]);
            assert_eq!(names_in(&storage.join("lower")), ["cryptfs.toml", "cryptfs.toml.spare"]);
        }
    });
}

#[test]
fn every_way_to_make_a_volume_probes_and_says_what_is_lacking() {
    run(|sandbox| {
        let storage = Quirks { no_modes: true, ..Quirks::ALL }.mount(sandbox, "odd");
        for verb in ["init", "encrypt", "mount --init"] {
            let lower = sandbox.folder(storage.join(verb));
            let view = (verb == "mount --init").then(|| sandbox.join("view"));
            let notes = said(cryptfs(sandbox, verb, &lower).args(view), 0);
            assert_has(&notes, "only 143 bytes, so the name limit is 98");
            assert_has(&notes, "hard links, symbolic links, extended attributes, file modes");
            assert_limit(&lower, 98);
        }
    });
}

#[test]
fn a_limit_that_is_asked_for_is_kept_if_it_can_work() {
    run(|sandbox| {
        let storage = limited(LongNames::Unreported(143)).mount(sandbox, "odd");
        let refusal = said(cryptfs(sandbox, "init", &storage).args(["--name-limit", "144"]), 1);
        assert_has(&refusal, "only 143 bytes, so --name-limit 144 is too high");
        cryptfs(sandbox, "init", &storage).args(["--name-limit", "143"]).succeeds();
        assert_limit(&storage, 143);
    });
}

#[test]
fn storage_that_cannot_work_is_refused_and_left_as_it_was() {
    run(|sandbox| {
        let cases = [
            (Quirks { case: Case::Folded, ..Quirks::default() }, "does not keep names as they are given"),
            (limited(LongNames::Unreported(54)), "only 54 bytes, and a volume needs 55"),
            (Quirks { no_truncate: true, ..Quirks::default() }, "cannot change a file in place"),
        ];
        for (number, (quirks, cause)) in cases.into_iter().enumerate() {
            let storage = quirks.mount(sandbox, &number.to_string());
            assert_has(&said(&mut cryptfs(sandbox, "init", &storage.join("lower")), 1), cause);
            fs::write(storage.join("note"), "text").unwrap();
            let modified = storage.metadata().unwrap().modified().unwrap();
            assert_has(&said(&mut cryptfs(sandbox, "encrypt", &storage), 1), cause);
            assert_eq!(names_in(&storage), ["note"]);
            assert_eq!(storage.metadata().unwrap().modified().unwrap(), modified);
        }
    });
}

#[test]
fn what_a_killed_probe_leaves_is_in_nobodys_way() {
    run(|sandbox| {
        fs::write(sandbox.folder("lower/cryptfs.toml.try-0123abcd.tmp").join("file"), "abc").unwrap();
        let volume = sandbox.volume("lower");
        assert_eq!(said(&mut cryptfs(sandbox, "check", volume.lower()), 0), "");
        cryptfs(sandbox, "rekey", volume.lower()).succeeds();
        assert_eq!(names_in(volume.lower()), ["cryptfs.toml", "cryptfs.toml.spare"]);
    });
}

#[test]
fn the_header_is_replaced_without_links_rename_flags_or_modes() {
    run(|sandbox| {
        let storage = Quirks { no_modes: true, ..Quirks::ALL }.mount(sandbox, "odd");
        let (volume, new) = (sandbox.volume(storage.join("lower")), sandbox.join("new"));
        fs::write(&new, "another passphrase for tests").unwrap();
        let mut change = cryptfs(sandbox, "key change", volume.lower());
        change.args(["--kdf-cost", "low", "--new-passphrase-file"]).arg(&new).succeeds();
        said(&mut cryptfs(sandbox, "ls", volume.lower()), 12);
        sandbox.cryptfs().arg("check").arg(volume.lower()).arg("--passphrase-file").arg(&new).succeeds();
        assert_eq!(names_in(volume.lower()), ["cryptfs.toml", "cryptfs.toml.spare"]);
    });
}

#[test]
fn mounting_a_copy_on_storage_with_shorter_names_warns() {
    run(|sandbox| {
        let (wide, narrow) =
            (sandbox.volume("wide"), sandbox.volume_with("narrow", &["--name-limit", "160"]));
        for (number, long_names) in
            [LongNames::Reported(143), LongNames::Unreported(143)].into_iter().enumerate()
        {
            let storage = limited(long_names).mount(sandbox, &number.to_string());
            let mount = |volume: &Volume, name: &str| {
                let (copy, view) =
                    (volume.copy_to(storage.join(name)), sandbox.join(format!("{name}-{number}")));
                said(cryptfs(sandbox, "mount", copy.lower()).arg(view), 0)
            };
            assert_has(&mount(&wide, "wide"), "refuses names of 204 bytes");
            // Under that limit, the longest stored name has 140 bytes.
            assert_eq!(mount(&narrow, "narrow"), "");
        }
    });
}
