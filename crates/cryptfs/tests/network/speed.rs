//! The benchmark that `scripts/network-speed` runs.

use std::fs;
use std::path::Path;
use std::time::{Duration, Instant};

use test_support::{GocryptfsVolume, Sandbox, Volume, run_within};

use crate::gluster::{Caches, Gluster};
use crate::sftp::Sftp;
use crate::storage::{Client, Server};
use crate::work::{Sources, Work};

const ROUND_TRIP: Duration = Duration::from_millis(5);

#[derive(Clone, Copy, Debug)]
enum Layer {
    Clear,
    Cryptfs,
    Gocryptfs,
}

const LAYERS: [Layer; 3] = [Layer::Clear, Layer::Cryptfs, Layer::Gocryptfs];

fn setting(name: &str, default: usize) -> usize {
    std::env::var(name).map_or(default, |value| value.parse().expect("a setting is a number"))
}

impl Layer {
    fn create(self, sandbox: &Sandbox, client: &Client) {
        let lower = client.point.join(format!("{self:?}"));
        match self {
            Self::Clear => fs::create_dir(lower).unwrap(),
            Self::Cryptfs => drop(sandbox.volume(lower)),
            Self::Gocryptfs => drop(sandbox.gocryptfs_volume(lower, "")),
        }
    }

    fn mounted<T>(self, sandbox: &Sandbox, client: &Client, work: impl FnOnce(&Path) -> T) -> T {
        let lower = client.point.join(format!("{self:?}"));
        match self {
            Self::Clear => work(&lower),
            Self::Cryptfs => work(&Volume::at(sandbox, lower).mount("")),
            Self::Gocryptfs => work(&GocryptfsVolume::at(sandbox, lower).mount_with_defaults()),
        }
    }
}

/// Each run has a client and a view of its own, so that nothing is cached.
fn measure(sandbox: &Sandbox, storage: &str, server: &dyn Server) {
    let sources = Sources::new(sandbox, setting("CRYPTFS_SPEED_FILES", 200));
    let first = Client::new(sandbox, server, "client");
    for layer in LAYERS {
        layer.create(sandbox, &first);
        layer.mounted(sandbox, &first, |view| sources.prepare(view));
    }
    for work in [Work::GitStatus, Work::List, Work::Unpack, Work::UnpackWithOwners] {
        let mut runs = LAYERS.map(|_| Vec::new());
        for round in 0..setting("CRYPTFS_SPEED_ROUNDS", 3) {
            for (layer, runs) in LAYERS.into_iter().zip(&mut runs) {
                let name = format!("{work:?}-{layer:?}-{round}");
                let client = Client::new(sandbox, server, &name);
                runs.push(layer.mounted(sandbox, &client, |view| {
                    client.network.set_round_trip(ROUND_TRIP);
                    let (start, before) = (Instant::now(), client.network.round_trips());
                    sources.run(work, view, &name);
                    (start.elapsed(), client.network.round_trips() - before)
                }));
            }
        }
        let medians = runs.map(|mut runs| {
            runs.sort();
            runs[runs.len() / 2]
        });
        let cells = medians.map(|(time, trips)| format!("{:.2} s, {trips}", time.as_secs_f64())).join(" | ");
        let [clear, cryptfs, gocryptfs] = medians.map(|(time, _)| time.as_secs_f64());
        println!(
            "row: | {storage} | {work:?} | {cells} | {:.2} | {:.2} |",
            cryptfs / clear,
            cryptfs / gocryptfs
        );
    }
}

fn run(body: impl FnOnce(&Sandbox)) {
    run_within(Duration::from_secs(2 * 60 * 60), body);
}

#[test]
#[ignore = "a benchmark, which scripts/network-speed runs"]
fn on_sshfs() {
    run(|sandbox| measure(sandbox, "sshfs", &Sftp::new(sandbox)));
}

#[test]
#[ignore = "a benchmark, which scripts/network-speed runs"]
fn on_gluster() {
    run(|sandbox| measure(sandbox, "GlusterFS", &Gluster::new(sandbox, Caches::Default)));
}

#[test]
#[ignore = "a benchmark, which scripts/network-speed runs"]
fn on_coherent_gluster() {
    run(|sandbox| measure(sandbox, "GlusterFS, coherent", &Gluster::new(sandbox, Caches::Coherent)));
}
