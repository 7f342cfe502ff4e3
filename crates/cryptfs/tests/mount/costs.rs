//! How many requests common work takes. Speed is for the benchmark, but these counts decide it.

use std::collections::BTreeMap;
use std::fs;

use test_support::*;

fn counts(sandbox: &Sandbox, view: &View) -> BTreeMap<String, u64> {
    let text = sandbox.cryptfs().args(["status", "--requests", "--json"]).arg(&**view).succeeds();
    let status: serde_json::Value = serde_json::from_str(&text).unwrap();
    let kinds = status["mounts"][0]["requests"].as_array().unwrap().iter();
    kinds.map(|it| (it["kind"].as_str().unwrap().into(), it["count"].as_u64().unwrap())).collect()
}

/// Gives the number of requests of some kinds that `work` has caused.
fn cost<W: FnOnce()>(sandbox: &Sandbox, view: &View, work: W) -> impl Fn(&[&str]) -> u64 + use<W> {
    let before = counts(sandbox, view);
    work();
    let after = counts(sandbox, view);
    move |kinds| {
        kinds.iter().map(|&kind| after.get(kind).unwrap_or(&0) - before.get(kind).unwrap_or(&0)).sum()
    }
}

#[test]
fn a_second_walk_is_served_by_the_kernel() {
    run(|sandbox| {
        let mut view = sandbox.volume("lower").mount("");
        for number in 0..40 {
            fs::create_dir(view.join(number.to_string())).unwrap();
            fs::write(view.join(format!("{number}/file")), "text").unwrap();
        }
        view.remount();
        let walking = || cost(sandbox, &view, || assert_eq!(walk(&view).len(), 80));
        assert!(walking()(&["readdir"]) > 40);
        // The machine may take some of the cache back.
        assert!(walking()(&["lookup", "opendir", "readdir"]) < 20);
    });
}

#[test]
fn listing_a_large_folder_looks_at_its_entries_only_for_a_program_that_does() {
    run(|sandbox| {
        let mut view = sandbox.volume("lower").mount("");
        (0..1000).for_each(|number| drop(fs::File::create(view.join(number.to_string())).unwrap()));
        let look = |entry: std::io::Result<fs::DirEntry>| assert!(stat(entry.unwrap().path()).is_file());

        view.remount();
        let entries = Vec::from_iter(fs::read_dir(&view).unwrap());
        assert!(entries.iter().flatten().all(|entry| entry.file_type().unwrap().is_file()));
        assert!(cost(sandbox, &view, || entries.into_iter().for_each(look))(&["lookup"]) > 500);

        view.remount();
        assert!(cost(sandbox, &view, || fs::read_dir(&view).unwrap().for_each(look))(&["lookup"]) < 500);
    });
}

#[test]
fn a_small_file_takes_one_write_and_no_read() {
    run(|sandbox| {
        let mut view = sandbox.volume("lower").mount("");
        let (paths, bytes) = (Vec::from_iter((0..50).map(|it| view.join(it.to_string()))), noise(1, 9000));
        let writing = cost(sandbox, &view, || paths.iter().for_each(|it| fs::write(it, &bytes).unwrap()));
        assert!((49..75).contains(&writing(&["write"])));
        view.remount();
        let reading = cost(sandbox, &view, || paths.iter().for_each(|path| assert_holds(path, &bytes)));
        assert!(reading(&["open"]) >= 49 && reading(&["read"]) < 25);
    });
}

/// Before Linux 7.2 the kernel asks for a folder's attributes again after each new or removed entry.
#[test]
fn a_users_small_files_take_no_more_requests_than_the_kernel_must_send() {
    const FILES: u64 = 100;
    run(|sandbox| {
        fs::create_dir(sandbox.join("tree")).unwrap();
        (0..FILES).for_each(|number| fs::write(sandbox.join(format!("tree/{number}")), [1; 400]).unwrap());
        sandbox.command("tar").args(["cf", "tree.tar", "tree"]).succeeds();
        User::nobody().run(|| {
            let mut view = sandbox.volume("lower").mount("");
            // A quarter more allows for the folder, the program's start and the machine taking some of the cache back.
            let assert_takes = |view: &View, each: u64, work: &dyn Fn()| {
                let total = || counts(sandbox, view).into_iter().filter(|it| it.0 != "forget").map(|it| it.1);
                let before = total().sum::<u64>();
                work();
                let taken = total().sum::<u64>() - before;
                assert!((FILES..each * FILES + FILES / 4).contains(&taken), "{taken} for {each} each");
            };
            let tree = view.join("tree");
            let unpack = || sandbox.command("tar").args(["xf", "tree.tar", "-C"]).arg(&*view).succeeds();
            assert_takes(&view, 8, &|| drop(unpack()));
            view.remount();
            // This is how `ls -l` looks for ACLs from coreutils 9.4 on. It does not ask for birth times.
            let list = |path: std::path::PathBuf| {
                rustix::fs::lstat(&path).is_ok() && attribute_names(path).is_empty()
            };
            assert_takes(&view, 1, &|| {
                assert!(fs::read_dir(&tree).unwrap().all(|it| list(it.unwrap().path())))
            });
            // No reply to a lookup or a listing has room for a birth time, so the kernel asks once for each.
            let ask_twice =
                || (0..2 * FILES).for_each(|number| _ = stat(tree.join((number % FILES).to_string())));
            assert!(cost(sandbox, &view, ask_twice)(&["lookup", "getattr"]) < FILES + FILES / 4);
            assert_takes(&view, 2, &|| fs::remove_dir_all(&tree).unwrap());
        });
    });
}
