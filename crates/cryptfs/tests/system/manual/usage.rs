//! The commands and flags that the pages name exist, also in prose and in blocks that are not run.

use std::collections::HashMap;
use std::process::Command;

use super::markdown::{Page, pages};
use super::step::steps;

/// What `--help` prints for each command, or `None` if there is no such command.
#[derive(Default)]
struct Help(HashMap<String, Option<String>>);

impl Help {
    fn of(&mut self, command: &str) -> Option<&str> {
        let ask = || {
            let mut program = Command::new(env!("CARGO_BIN_EXE_cryptfs"));
            let output = program.arg("help").args(command.split_whitespace()).output().unwrap();
            output.status.success().then(|| String::from_utf8(output.stdout).unwrap())
        };
        self.0.entry(command.into()).or_insert_with(ask).as_deref()
    }

    /// What `line` names that does not exist. It may be a synopsis, as in `cryptfs lock|unlock [--force] VIEW`.
    fn unknown(&mut self, line: &str) -> Vec<String> {
        let words = line.split_whitespace().skip_while(|word| ["sudo", "-u"].contains(word));
        let mut words = words.map(|word| word.trim_matches(['[', ']', ','])).peekable();
        if words.next() != Some("cryptfs") {
            return Vec::new();
        }
        let is_name = |word: &&str| {
            word.starts_with(char::is_lowercase)
                && word.chars().all(|it| it.is_lowercase() || "-|".contains(it))
        };
        let mut commands = vec![String::new()];
        while self.of(&commands[0]).is_some_and(|help| help.contains(" <COMMAND>\n\n"))
            && let Some(names) = words.next_if(is_name)
        {
            commands = names.split('|').map(|name| format!("{} {name}", commands[0])).collect();
        }
        let words = words.take_while(|word| !["--", "#", "|", "&&"].contains(word) && !word.ends_with(';'));
        let flags: Vec<_> = words.filter(|word| word.starts_with('-')).collect();

        let mut unknown = Vec::new();
        for command in commands {
            // `cryptfs DIR VIEW -o OPTIONS` stands for `mount`.
            let asked = if command.is_empty() && flags == ["-o"] { "mount" } else { &command };
            let Some(help) = self.of(asked) else {
                unknown.push(format!("cryptfs{command}"));
                continue;
            };
            let is_listed = |flag: &str| {
                let options = help.lines().filter(|line| line.trim_start().starts_with('-'));
                let mut names = options.flat_map(|line| line.split_whitespace().take(2));
                names.any(|name| Some(name.trim_end_matches([',', '.'])) == flag.split('=').next())
            };
            let missing = flags.iter().filter(|flag| !is_listed(flag));
            unknown.extend(missing.map(|flag| format!("cryptfs{command} {flag}")));
        }
        unknown
    }
}

/// All that may be a command line, with its place.
fn command_lines(page: &Page) -> Vec<(String, String)> {
    let placed = |(line, text): (usize, &str)| (format!("{}:{line}", page.path), text.to_owned());
    let mut lines: Vec<_> = page.code_spans().map(placed).collect();
    for block in &page.blocks {
        if block.is_shell() {
            lines.extend(steps(block).into_iter().map(|step| (step.place, step.command)));
        } else if block.language.is_empty() {
            // A synopsis may have a column of explanations.
            let synopses = block.text.lines().filter_map(|line| line.split("  ").next());
            lines.extend((block.line..).zip(synopses).map(placed));
        }
    }
    lines
}

#[test]
fn every_command_and_flag_exists() {
    let (mut help, mut faults) = (Help::default(), Vec::new());
    let wrong = help.unknown("sudo cryptfs key list|lose [--json] DIR --jason -- --x");
    assert_eq!(wrong, ["cryptfs key list --jason", "cryptfs key lose"]);

    // The format has labels that look like commands.
    for page in pages().iter().filter(|page| page.path != "docs/format.md") {
        for (place, line) in command_lines(page) {
            faults.extend(help.unknown(&line).iter().map(|it| format!("{place}: there is no `{it}`")));
        }
    }
    assert!(faults.is_empty(), "\n{}", faults.join("\n"));
}
