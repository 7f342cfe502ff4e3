//! The flags that people bring along from gocryptfs.

/// A flag of gocryptfs that has another name here.
#[derive(Clone, Copy, Debug)]
pub struct Flag {
    /// Without hyphens.
    pub name: &'static str,
    pub advice: &'static str,
}

/// The first is told of first, as it may have left a key in the history.
const FLAGS: [Flag; 4] = [
    Flag {
        name: "masterkey",
        advice: "pass --recovery-key, which asks for the key; if you gave one here, clear it from your shell's history",
    },
    Flag { name: "passfile", advice: "pass --passphrase-file FILE" },
    Flag { name: "config", advice: "pass --header FILE" },
    Flag { name: "ro", advice: "pass -o ro to `cryptfs mount`" },
];

impl Flag {
    /// gocryptfs takes one hyphen or two, and a value after `=`.
    pub fn among(arguments: &[String]) -> Option<Self> {
        let names = arguments.iter().take_while(|it| *it != "--").filter_map(|argument| {
            argument.strip_prefix("--").or(argument.strip_prefix('-'))?.split('=').next()
        });
        FLAGS.into_iter().find(|flag| names.clone().any(|name| name == flag.name))
    }
}
