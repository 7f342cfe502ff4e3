//! Passes everything through, so its cost is that of FUSE and the template alone.
//!
//! `cargo run --release --example null -- LOWER VIEW`

struct Null;

impl wrapfs::Layer for Null {
    type Folder = ();
    type File = ();

    fn writes_in_parallel(&self) -> bool {
        true
    }
}

fn main() -> std::process::ExitCode {
    wrapfs::run(std::env::args_os(), |_lower| Ok(Null))
}
