//! Asking at the terminal on standard input.

use std::io::{self, IsTerminal, Write};
use std::os::fd::AsFd;

use nix::sys::signal::{SigSet, SigmaskHow, Signal};
use rustix::stdio::stdin;
use rustix::termios::{self, InputModes, LocalModes, OptionalActions, Termios};
use zeroize::Zeroizing;

use crate::os::{await_any, signalfd};

/// The kernel's limit on a typed line, with its end.
const LINE_LIMIT: usize = 4096;

/// Shows `prompt` and returns the line that is typed, without echo.
pub fn ask(prompt: &str) -> io::Result<Zeroizing<Vec<u8>>> {
    use Signal::{SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGTSTP};
    let signals = SigSet::from_iter([SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGTSTP]);
    // A signal takes effect when `_hidden` is dropped. If the process lives on, it asks again.
    loop {
        let _hidden = HiddenInput::begin(&signals)?;
        show(prompt);
        // The signal is not read from the signalfd, so it stays pending.
        let has_signal = await_any([signalfd(&signals)?.as_fd(), stdin()])?[0];
        if !has_signal {
            let mut line = Zeroizing::new(vec![0; LINE_LIMIT]);
            let length = rustix::io::read(stdin(), &mut line[..])?;
            line.truncate(length);
            return Ok(line);
        }
    }
}

/// The same with echo. It reads unbuffered, since a secret may have been typed ahead. Gives `None` at the end of input.
fn line_after(prompt: &str) -> io::Result<Option<String>> {
    show(prompt);
    let mut line = vec![0; LINE_LIMIT];
    let length = rustix::io::retry_on_intr(|| rustix::io::read(stdin(), &mut line[..]))?;
    Ok((length > 0).then(|| String::from_utf8_lossy(&line[..length]).trim().into()))
}

/// The answer to `prompt`, if there is a person to ask. It is empty at the end of input.
pub fn ask_openly(prompt: &str) -> Option<String> {
    Some(io::stdin().is_terminal().then(|| line_after(prompt))?.ok()?.unwrap_or_default())
}

/// The answer to a question of yes or no, if there is a person to ask.
pub fn confirm(question: &str) -> Option<bool> {
    let answer = ask_openly(&format!("{question} [y/N] "))?;
    Some(matches!(&*answer.to_lowercase(), "y" | "yes"))
}

/// The same where neither answer is a safe default, so it asks until it gets one. It gives `None` at the end of input.
pub fn confirm_without_default(question: &str) -> Option<bool> {
    let mut prompt = io::stdin().is_terminal().then(|| format!("{question} [y/n] "))?;
    while let Ok(Some(answer)) = line_after(&prompt) {
        match &*answer.to_lowercase() {
            "y" | "yes" => return Some(true),
            "n" | "no" => return Some(false),
            _ => prompt = "Answer y or n, or press Ctrl-D to change nothing. [y/n] ".into(),
        }
    }
    show("\n");
    None
}

/// Writes to the terminal itself, so that a redirection does not hide the prompt.
fn show(text: &str) {
    if rustix::io::write(stdin(), text.as_bytes()).is_err() {
        let _ = io::stderr().write_all(text.as_bytes());
    }
}

/// Turns echo off until it is dropped, and blocks the signals that would leave the terminal in that state.
struct HiddenInput {
    modes: Termios,
    mask: SigSet,
}

impl HiddenInput {
    fn begin(signals: &SigSet) -> io::Result<Self> {
        let modes = termios::tcgetattr(stdin())?;
        let hidden = Self { modes: modes.clone(), mask: signals.thread_swap_mask(SigmaskHow::SIG_BLOCK)? };
        let mut quiet = modes;
        quiet.local_modes.remove(LocalModes::ECHO | LocalModes::ECHONL);
        quiet.local_modes.insert(LocalModes::ICANON);
        quiet.input_modes.insert(InputModes::ICRNL);
        termios::tcsetattr(stdin(), OptionalActions::Now, &quiet)?;
        Ok(hidden)
    }
}

impl Drop for HiddenInput {
    fn drop(&mut self) {
        show("\n");
        let _ = termios::tcsetattr(stdin(), OptionalActions::Now, &self.modes);
        let _ = self.mask.thread_set_mask();
    }
}
