//! Answering the questions of `key merge`.

use std::io::{Read, Write};
use std::process::{Command, Output, Stdio};

use test_support::open_pty;

/// Types each of `keys` at a question of its own. Gives the questions too.
pub fn answer<const N: usize>(mut command: Command, keys: [&str; N]) -> ([String; N], Output) {
    let (mut terminal, input) = open_pty();
    command.stdin(input);
    let child = command.stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
    // So that reading fails once the program has ended.
    drop(command);
    let questions = keys.map(|keys| {
        let (mut screen, mut byte) = (Vec::new(), [0]);
        while !screen.ends_with(b"[y/n] ") {
            terminal.read_exact(&mut byte).expect("a further question");
            screen.extend(byte);
        }
        terminal.write_all(keys.as_bytes()).unwrap();
        String::from_utf8(screen).unwrap()
    });
    (questions, child.wait_with_output().unwrap())
}
