//! The kernel's list of sockets, in which any user can put any name.

use cryptfs::parsers::listed_sockets;

use crate::input::{Input, field};
use crate::{Outcome, Target};

pub const TARGET: Target = Target {
    name: "sockets",
    max_len: 600,
    seeds,
    quick_runs: 1000,
    outcomes: &["alone", "among impostors"],
    check,
};

const DAEMON: &[u8] = b"cryptfs/51/000000000007000000009/0123456789abcdef";

fn seeds() -> Vec<Vec<u8>> {
    let names: [&[u8]; 5] = [b"bus\xe2", b"cryptfs/510/1", b"cryptfs/51/9", b"a\n @cryptfs/51/\r", DAEMON];
    names.map(|name| [field(name), field(name)].concat()).into()
}

fn line(name: &[u8]) -> Vec<u8> {
    [b"0000000000000000: 00000002 00000000 00010000 0005 01 12345 @", name, b"\n"].concat()
}

fn check(mut input: Input<'_>) -> Outcome {
    let list = [line(input.field()), line(DAEMON), line(input.field())].concat();
    let found = listed_sockets(&list, Some(51));
    let names: Vec<_> = found.iter().map(|address| address.abstract_name().unwrap()).collect();
    assert!(names.contains(&DAEMON), "another name hides the daemon's");
    assert!(names.iter().all(|name| name.starts_with(b"cryptfs/51/")));
    assert!(names.is_sorted_by(|newer, older| newer > older));
    if names.len() == 1 { "alone" } else { "among impostors" }
}
