//! Two real Syncthing instances between two mounted volumes. They know only each other, on the sandbox's loopback.

use std::fs::{self, File};
use std::io::Write;
use std::path::PathBuf;
use std::process::{Child, Command};

use test_support::*;

use crate::machine::*;
use crate::{copiers, headers};

struct Instance<'a> {
    machine: &'a Machine<'a>,
    home: PathBuf,
    id: String,
    port: u16,
}

/// Ends when dropped, and shows its log if the test has failed.
struct SyncthingProcess(Child, PathBuf);

impl<'a> Instance<'a> {
    fn new(machine: &'a Machine<'a>, port: u16) -> Self {
        let home = machine.lower.with_file_name("syncthing");
        let mut instance = Self { machine, home, id: String::new(), port };
        instance.command("generate --no-default-folder --skip-port-probing").succeeds();
        instance.id = instance.command("serve --device-id").succeeds().trim().into();
        instance
    }

    fn command(&self, line: &str) -> Command {
        let mut command = self.machine.sandbox.command(require_tool("syncthing"));
        command.args(line.split(' ')).arg("--home").arg(&self.home);
        // No second process, and no benchmark at the start.
        command.envs([("STMONITORED", "1"), ("STHASHING", "standard")]);
        command
    }

    fn start(&self, peer: &Self) -> SyncthingProcess {
        let (lower, Self { id, port, .. }) = (self.machine.lower.display(), self);
        let Self { id: peer, port: peer_port, .. } = peer;
        let config = format!(
            r#"<configuration version="35">
              <folder id="volume" path="{lower}" rescanIntervalS="1" fsWatcherEnabled="false">
                <device id="{id}"/> <device id="{peer}"/>
                <versioning type="simple"/>
                <maxConflicts>-1</maxConflicts>
                <disableFsync>true</disableFsync>
              </folder>
              <device id="{id}"/>
              <device id="{peer}"><address>tcp://127.0.0.1:{peer_port}</address></device>
              <gui enabled="false"/>
              <options>
                <listenAddress>tcp://127.0.0.1:{port}</listenAddress>
                <reconnectionIntervalS>5</reconnectionIntervalS>
                <globalAnnounceEnabled>false</globalAnnounceEnabled>
                <localAnnounceEnabled>false</localAnnounceEnabled>
                <relaysEnabled>false</relaysEnabled>
                <natEnabled>false</natEnabled>
                <stunKeepaliveStartS>0</stunKeepaliveStartS>
                <urAccepted>-1</urAccepted>
                <crashReportingEnabled>false</crashReportingEnabled>
                <autoUpgradeIntervalH>0</autoUpgradeIntervalH>
                <setLowPriority>false</setLowPriority>
              </options>
            </configuration>"#
        );
        fs::write(self.home.join("config.xml"), config).unwrap();
        let log = self.home.join("log");
        let mut serve = self.command("serve --no-browser --no-restart --no-upgrade");
        let running = SyncthingProcess(serve.stdout(File::create(&log).unwrap()).spawn().unwrap(), log);
        // If both dial at once, each can drop the other's connection.
        eventually("Syncthing listens", || fs::read_to_string(&running.1).unwrap().contains("TCP listener"));
        running
    }
}

impl Drop for SyncthingProcess {
    fn drop(&mut self) {
        let _ = self.0.kill().and_then(|()| self.0.wait());
        if std::thread::panicking() {
            println!("{}", fs::read_to_string(&self.1).unwrap_or_default());
        }
    }
}

#[test]
fn syncthing_merges_two_mounted_volumes_and_keeps_them_in_step() {
    run(|sandbox| {
        sandbox.start_loopback();
        let mut ann = Machine::new(sandbox, "ann");
        let mut all = copiers::fill(&ann);
        ann.put("open", "old");
        let mut bob = ann.twin("bob");
        let contested = ["report.txt".into(), format!("both/{}", longest("b")), "c".repeat(128)];
        for (machine, who) in [(&ann, "ann"), (&bob, "bob")] {
            // The later one wins.
            contested.iter().for_each(|path| machine.put(path, who));
            machine.put(&format!("both/{who}"), who);
            all.insert(format!("both/{who}"), who.into());
            headers::add_slot(machine, who, "");
        }
        let copies = [
            "report.conflict.txt".into(),
            format!("both/{}", longest_copy("b")),
            "c".repeat(128) + ".conflict",
        ];
        all.extend(contested.map(|path| (path, "bob".into())));
        all.extend(copies.map(|path| (path, "ann".into())));
        all.insert("open".into(), "old".into());

        let (one, other) = (Instance::new(&ann, 22001), Instance::new(&bob, 22002));
        let running = [one.start(&other), other.start(&one)];
        ann.await_files(&all);
        bob.await_files(&all);
        let header_copies = |machine: &Machine| {
            list(&machine.lower).iter().filter(|it| it.as_encoded_bytes().starts_with(b"cryptfs.")).count()
                - 2
        };
        eventually("both have the header's copies", || [&ann, &bob].map(header_copies) == [2, 2]);

        headers::merge_keeping_all(&ann, "");
        let mut open = File::options().append(true).open(bob.view.join("open")).unwrap();
        let stored = bob.stored("open");
        let before = fs::read(&stored).unwrap();
        ann.put("open", "ann's");
        copiers::change(&ann, &mut all);
        eventually("the open file is replaced", || fs::read(&stored).is_ok_and(|it| it != before));
        open.write_all(b", bob's").unwrap();
        drop(open);
        all.extend(files([("open", "ann's"), ("open.conflict", "old, bob's")]));
        bob.await_files(&all);
        ann.await_files(&all);
        eventually("the merged header has arrived", || {
            header_copies(&bob) == 0 && {
                fs::read(ann.lower.join("cryptfs.toml")).ok() == fs::read(bob.lower.join("cryptfs.toml")).ok()
            }
        });
        drop(running);

        assert_eq!(headers::labels(&bob, ""), ["ann", "bob", "passphrase"]);
        assert!(bob.lower.join(".stfolder").is_dir() && !list(bob.lower.join(".stversions")).is_empty());
        ann.remount();
        ann.assert_quiet();
        bob.remount();
        assert_eq!((bob.files(), bob.findings()), (Some(all), ann.findings()));
        assert!(
            matches!(&bob.log()[..], [line] if line.contains("kept as a conflict copy")),
            "{:#?}",
            bob.log()
        );
    });
}
