//! A scene: the test that types the commands of one page or section, and adds its own between them.

use std::collections::{HashMap, VecDeque};

use test_support::{PASSPHRASE, Sandbox};

use super::coverage::is_exempt;
use super::machine::Machine;
use super::markdown::Page;
use super::step::{Step, steps};
use super::terminal::LoginTerminal;

/// Makes a test of each function, for its page or `page#section`, and lists those parts in `PARTS`.
macro_rules! scenes {
    ($($name:ident: $part:literal,)*) => {
        pub const PARTS: &[&str] = &[$($part),*];

        mod run {
            $(
                #[test]
                fn $name() {
                    crate::manual::scene::play($part, super::$name);
                }
            )*
        }
    };
}
pub(super) use scenes;

/// Runs `script` on a new machine, and then whatever commands of `part` it has left.
pub fn play(part: &str, script: fn(&mut Scene)) {
    test_support::run(|sandbox| {
        let mut blocks = Page::read(part.split('#').next().unwrap()).blocks;
        blocks.retain(|block| block.is_in(part) && !is_exempt(block));
        let steps: VecDeque<_> = blocks.iter().filter(|it| it.is_shell()).flat_map(steps).collect();
        assert!(!steps.is_empty(), "{part} has no commands");
        let mut scene = Scene {
            person: Person { passphrase: PASSPHRASE, recovery_key: String::new() },
            machine: Machine::new(sandbox),
            terminals: HashMap::new(),
            steps,
            warning: None,
        };
        script(&mut scene);
        scene.rest();
    });
}

/// What the person at the keyboard knows.
pub struct Person {
    pub passphrase: &'static str,
    /// The last one that was printed.
    pub recovery_key: String,
}

impl Person {
    fn answer(&self, line: &str) -> Option<String> {
        let asks = |start: &str| line.starts_with(start) && line.ends_with(": ");
        let answer = match line {
            "Password: " => PASSPHRASE,
            _ if ["Passphrase for ", "New passphrase for ", "Type it again"].into_iter().any(asks) => {
                self.passphrase
            }
            _ if asks("Recovery key for ") || asks("Master key for ") => &self.recovery_key,
            _ if line.ends_with("[y/n] ") => "y",
            _ => return None,
        };
        Some(answer.into())
    }
}

pub struct Scene {
    pub person: Person,
    machine: Machine,
    terminals: HashMap<String, LoginTerminal>,
    /// The commands that have not run yet.
    steps: VecDeque<Step>,
    warning: Option<&'static str>,
}

/// The page's commands.
impl Scene {
    /// Runs those before the next one that holds `words`.
    #[track_caller]
    pub fn before(&mut self, words: &str) {
        let count = self.steps.iter().position(|step| step.command.contains(words));
        for _ in 0..count.unwrap_or_else(|| panic!("the page has no further command with `{words}`")) {
            self.next();
        }
    }

    /// Runs that one too, and gives its output.
    #[track_caller]
    pub fn through(&mut self, words: &str) -> String {
        self.before(words);
        self.next()
    }

    /// As [`Self::through`], for a command that must give a warning which holds `warning`.
    #[track_caller]
    pub fn through_warning(&mut self, words: &str, warning: &'static str) {
        self.before(words);
        self.warning = Some(warning);
        self.next();
    }

    /// Runs all that are left.
    pub fn rest(&mut self) {
        while !self.steps.is_empty() {
            self.next();
        }
    }

    /// Puts `real` for what is only an example, in commands and output.
    #[track_caller]
    pub fn fill(&mut self, example: &str, real: &str) {
        let texts = self.steps.iter_mut().flat_map(|step| [&mut step.command, &mut step.shown]);
        let filled =
            texts.filter(|text| text.contains(example)).map(|text| *text = text.replace(example, real));
        assert!(filled.count() > 0, "the page has no `{example}`");
    }

    /// Lets the output differ from the page's between two texts, which both stay.
    #[track_caller]
    pub fn vary(&mut self, from: &str, to: &str) {
        let span = |step: &Step| {
            let rest = &step.shown[step.shown.find(from)?..];
            Some(rest[..from.len() + rest[from.len()..].find(to)? + to.len()].to_owned())
        };
        let example = self.steps.iter().find_map(span);
        self.fill(&example.unwrap_or_else(|| panic!("the page has no `{from}`")), &format!("{from}…{to}"));
    }

    fn next(&mut self) -> String {
        let step = self.steps.pop_front().unwrap();
        let (status, printed) = self.type_in(step.account.as_deref().unwrap_or("ann"), &step.command);
        if let Some(fault) = step.fault(status, &printed, self.warning.take()) {
            let Step { place, command, shown, .. } = step;
            panic!("{place}: `{command}`: {fault}.\nThe page shows:\n{shown}\nIt printed:\n{printed}");
        }
        printed
    }
}

/// The test's own commands.
impl Scene {
    /// Runs one that must succeed, and gives its output without the last line end.
    #[track_caller]
    pub fn sh(&mut self, account: &str, command: &str) -> String {
        let (status, printed) = self.type_in(account, command);
        assert!(status == 0, "`{command}` failed:\n{printed}");
        printed.trim_end().into()
    }

    /// Runs one that must fail with `words`.
    #[track_caller]
    pub fn fails(&mut self, account: &str, command: &str, words: &str) {
        let (status, printed) = self.type_in(account, command);
        assert!(
            status != 0 && printed.contains(words),
            "`{command}` did not fail with `{words}`:\n{printed}"
        );
    }

    /// Gives Ann a volume in `~/Vault`, mounted on `~/Clear`, that has [`LETTER`] in `papers/letter.txt`.
    pub fn with_view(&mut self) {
        self.sh("ann", "cryptfs mount --init ~/Vault ~/Clear");
        self.write_letter("ann", "~/Clear");
    }

    /// The same, not mounted.
    pub fn with_volume(&mut self) {
        self.with_view();
        self.sh("ann", "cryptfs unmount ~/Clear");
    }

    pub fn write_letter(&mut self, account: &str, folder: &str) {
        self.sh(
            account,
            &format!("mkdir -p {folder}/papers && echo '{LETTER}' > {folder}/papers/letter.txt"),
        );
    }

    #[track_caller]
    pub fn assert_letter(&mut self, account: &str, folder: &str) {
        assert_eq!(self.sh(account, &format!("cat {folder}/papers/letter.txt")), LETTER);
    }

    /// Checks that `folder` is a native volume that shows neither the letter's name nor its text.
    #[track_caller]
    pub fn assert_sealed(&mut self, account: &str, folder: &str) {
        let names = self.sh(account, &format!("find {folder} && ! grep -rl '{LETTER}' {folder}"));
        assert!(names.contains("cryptfs.toml") && !names.contains("letter.txt"), "{names}");
    }

    pub fn sandbox(&self) -> &Sandbox {
        &self.machine.sandbox
    }

    /// Sets a terminal aside, still open. The account's next command gets a new login.
    pub fn take_terminal(&mut self, account: &str) -> LoginTerminal {
        self.terminals.remove(account).expect("a login")
    }

    fn type_in(&mut self, account: &str, command: &str) -> (i32, String) {
        let answers = |line: &str| self.person.answer(line);
        let terminal = self.terminals.entry(account.into()).or_insert_with(|| {
            let (terminal, printed) = self.machine.log_in(account, &answers);
            assert_eq!(printed.trim(), "Password:", "{account}'s login had something to say");
            terminal
        });
        let (status, printed) = terminal.run(&self.machine.outward(command), &answers);
        let printed = self.machine.inward(&printed);
        print!("{account}$ {command}\n{printed}");
        if let Some(key) = printed.split_whitespace().find(|word| word.starts_with("CRYPTFS1")) {
            self.person.recovery_key = key.into();
        }
        (status, printed)
    }
}

/// What the scenes store, and look for afterwards.
pub const LETTER: &str = "Dear Bob";
