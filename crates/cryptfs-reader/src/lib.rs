//! The part of the browser reader that holds the key. It unlocks, lists and reads through the code of `cryptfs export`.
//!
//! The page's worker serves the chosen files through WASI, puts one [`Request`] on standard input, and calls [`serve`].
//! The answer goes to standard error as JSON, and a file's clear bytes go to standard output. `reader/src/protocol.ts`
//! has the same types.

mod problem;
mod secrets;
mod source;
mod unlock;
mod volume;

use std::cell::RefCell;
use std::io::{self, Write};

use serde::{Deserialize, Serialize};

use self::problem::{Problem, Result};
use self::secrets::GivenSecrets;
use self::source::Source;
use self::volume::{EntryId, OpenVolume};

#[derive(Deserialize)]
#[serde(tag = "call", rename_all = "camelCase")]
enum Request {
    Inspect { source: Source },
    Unlock { source: Source, secrets: GivenSecrets },
    List { id: EntryId },
    Stat { id: EntryId },
    Read { id: EntryId, offset: u64, length: u64 },
}

thread_local! {
    static VOLUME: RefCell<OpenVolume> = RefCell::default();
}

/// Answers one request.
///
/// # Panics
/// If the request is malformed, or the page does not take the answer.
#[expect(unsafe_code, reason = "the page finds this function by its name")]
#[unsafe(no_mangle)]
pub extern "C" fn serve() {
    let request = serde_json::from_reader(io::stdin().lock()).expect("the page sends a valid request");
    VOLUME.with_borrow_mut(|volume| match request {
        Request::Inspect { source } => answer(source.inspect()),
        Request::Unlock { source, secrets } => answer(unlock::unlock(&source, &secrets, volume)),
        Request::List { id } => answer(volume.list(id)),
        Request::Stat { id } => answer(volume.stat(id)),
        Request::Read { id, offset, length } => {
            let out = &mut io::stdout().lock();
            let damage: Result<Option<Problem>> = volume.read(id, offset..offset + length, out);
            out.flush().expect("the page takes the bytes");
            answer(damage);
        }
    });
}

fn answer(result: Result<impl Serialize>) {
    let json = serde_json::to_vec(&result).expect("an answer has only text and numbers");
    io::stderr().write_all(&json).expect("the page takes the answer");
}
