//! An age plugin that stands in for a hardware token in the tests. It protects nothing.
//!
//! Its identity unwraps once the PIN is given. Each run is noted in the file that `TESTTOKEN_LOG` names, and
//! with `TESTTOKEN_UNPLUGGED` set it fails.

use std::env;
use std::fs::File;
use std::io::{Result, Write};

use age_core::format::Stanza;
use age_core::plugin::Connection;

const STANZA: &str = "testtoken";
const PIN: &[u8] = b"1998";

fn main() -> Result<()> {
    let task = env::args().nth(1).unwrap_or_default();
    if let Some(log) = env::var_os("TESTTOKEN_LOG") {
        writeln!(File::options().append(true).create(true).open(log)?, "{task}")?;
    }
    let is_wrapping = task == "--age-plugin=recipient-v1";
    let (key, input) =
        if is_wrapping { ("add-recipient", "wrap-file-key") } else { ("add-identity", "recipient-stanza") };
    let (mut age, keep) = (Connection::accept(), Ok::<Stanza, ()>);
    let (_, inputs, ..) = age.unidir_receive((key, keep), (input, keep), (None, keep), (None, keep))?;
    let is_ours = |stanza: &Stanza| is_wrapping || stanza.args.get(1).is_some_and(|tag| tag == STANZA);
    let input = inputs.into_iter().flatten().find(is_ours);

    age.bidir_send(|mut age| {
        let Some(input) = input else { return Ok(()) };
        let turned: Vec<u8> = input.body.iter().map(|byte| !byte).collect();
        if env::var_os("TESTTOKEN_UNPLUGGED").is_some() {
            age.send("error", &["internal"], b"the token is not plugged in\x1b[2J").map(drop)
        } else if is_wrapping {
            age.send("recipient-stanza", &["0", STANZA], &turned).map(drop)
        } else if age.send("request-secret", &[], b"PIN of the token:")?.is_ok_and(|pin| pin.body == PIN) {
            age.send("file-key", &["0"], &turned).map(drop)
        } else {
            age.send("error", &["internal"], b"wrong PIN").map(drop)
        }
    })
}
