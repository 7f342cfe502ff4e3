//! The benchmark's inner loops. Each command times itself, checks its work, and prints a JSON object.

mod calls;
mod files;
mod latency;

use std::io::{Error, Result};
use std::path::Path;
use std::process::ExitCode;
use std::time::Instant;

use files::Tree;

type Figures = Vec<(&'static str, u64)>;

fn ensure(holds: bool, otherwise: &str) -> Result<()> {
    if holds { Ok(()) } else { Err(Error::other(otherwise)) }
}

fn nanoseconds(since: Instant) -> u64 {
    since.elapsed().as_nanos() as u64
}

/// `work` returns how many items it has dealt with.
fn timed(work: impl FnOnce() -> Result<u64>) -> Result<Figures> {
    let start = Instant::now();
    let count = work()?;
    Ok(vec![("ns", nanoseconds(start)), ("count", count)])
}

fn run(command: &str, path: &Path, numbers: &[u64]) -> Result<Figures> {
    let tree = |files, per_folder| Tree { root: path, files, per_folder };
    match (command, numbers) {
        ("create", &[files, per_folder, size, record]) => tree(files, per_folder).create(size, record),
        ("read", &[files, per_folder, size, record]) => tree(files, per_folder).read(size, record),
        ("sample", &[files, per_folder, step]) => timed(|| tree(files, per_folder).sample(step)),
        ("list", []) => timed(|| files::list(path)),
        ("list-long", []) => timed(|| files::list_long(path)),
        ("walk", []) => timed(|| files::walk(path)),
        ("exists", []) => timed(|| Ok(path.try_exists()?.into())),
        ("syncfs", []) => calls::sync_file_system(path),
        ("truncate", &[size]) => calls::truncate(path, size),
        ("write-end", &[size]) => calls::write_end(path, size),
        ("seek-data", []) => calls::seek_data(path),
        ("read-hole", &[offset]) => calls::read_hole(path, offset),
        ("beside-nothing", &[milliseconds]) => latency::beside_nothing(path, milliseconds),
        ("beside-fsync", &[size]) => latency::beside_fsync(path, size),
        ("beside-list", []) => latency::beside_list(path),
        _ => Err(Error::other("unknown command, or wrong arguments")),
    }
}

fn main() -> ExitCode {
    let arguments: Vec<_> = std::env::args_os().skip(1).collect();
    let numbers: Option<Vec<u64>> = arguments.iter().skip(2).map(|n| n.to_str()?.parse().ok()).collect();
    let ([command, path, ..], Some(numbers)) = (&arguments[..], numbers) else {
        eprintln!("usage: work COMMAND PATH [NUMBER...]");
        return ExitCode::from(2);
    };
    match run(&command.to_string_lossy(), Path::new(path), &numbers) {
        Ok(figures) => {
            let fields: Vec<_> = figures.iter().map(|(name, value)| format!("\"{name}\": {value}")).collect();
            println!("{{{}}}", fields.join(", "));
            ExitCode::SUCCESS
        }
        Err(error) => {
            eprintln!("{error}");
            ExitCode::FAILURE
        }
    }
}
