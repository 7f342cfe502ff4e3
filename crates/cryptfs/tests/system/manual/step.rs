//! The commands of a block, and whether one did what its page shows.

use super::markdown::Block;

/// One command of a page.
#[derive(Debug, Default)]
pub struct Step {
    /// The page and line, for messages.
    pub place: String,
    /// Whom the prompt names.
    pub account: Option<String>,
    /// With its further lines, if it has a here-document or ends in a backslash.
    pub command: String,
    /// The output that the page shows.
    pub shown: String,
}

pub fn steps(block: &Block) -> Vec<Step> {
    let has_prompts = ["console", "shell-session"].contains(&block.language.as_str());
    let mut steps: Vec<Step> = Vec::new();
    let mut lines = (block.line..).zip(block.text.lines());
    while let Some((number, line)) = lines.next() {
        let place = format!("{}:{number}", block.page);
        let Some((account, command)) = (if has_prompts { prompted(line) } else { Some((None, line)) }) else {
            let step = steps.last_mut().unwrap_or_else(|| panic!("{place}: output before any command"));
            step.shown.extend([line, "\n"]);
            continue;
        };
        if command.trim().is_empty() || command.starts_with('#') {
            continue;
        }
        let mut command = command.to_owned();
        let end = command.split_once("<<").and_then(|(_, rest)| rest.split_whitespace().next());
        let end =
            end.filter(|it| !it.starts_with('<')).map(|it| format!("\n{}", it.trim_matches(['\'', '"'])));
        while command.ends_with('\\') || end.as_ref().is_some_and(|end| !command.ends_with(end)) {
            command.extend(["\n", lines.next().unwrap_or_else(|| panic!("{place}: it does not end")).1]);
        }
        steps.push(Step { place, account: account.map(Into::into), command, shown: String::new() });
    }
    steps
}

fn prompted(line: &str) -> Option<(Option<&str>, &str)> {
    if let Some(command) = line.strip_prefix("# ") {
        return Some((Some("root"), command));
    }
    let (name, command) = line.split_once("$ ")?;
    name.bytes().all(|it| it.is_ascii_lowercase()).then_some(((!name.is_empty()).then_some(name), command))
}

impl Step {
    /// What is wrong with this outcome. `warning` is in a warning that the command has to give.
    pub fn fault(&self, status: i32, printed: &str, warning: Option<&str>) -> Option<&'static str> {
        let shows_failure = self.shown.lines().any(|line| {
            line.starts_with("cryptfs: error: ") || line.ends_with(": Required key not available")
        });
        let mut warnings = printed.lines().filter(|line| line.contains("cryptfs: warning: "));
        if (status != 0) != shows_failure {
            Some(if shows_failure { "it succeeded" } else { "it failed" })
        } else if !self.shown.trim().is_empty() {
            (!self.shows(printed)).then_some("it printed something else")
        } else if warning.is_some_and(|words| !warnings.next().is_some_and(|line| line.contains(words))) {
            Some("it did not give the warning")
        } else {
            warnings.next().map(|_| "it warned")
        }
    }

    /// A page may leave out the request for the passphrase.
    fn shows(&self, printed: &str) -> bool {
        let rest = printed.strip_prefix("Passphrase for ").and_then(|rest| rest.split_once('\n'));
        fits(&self.shown, printed) || rest.is_some_and(|(_, rest)| fits(&self.shown, rest))
    }
}

/// Whether `text` is `pattern`, but for white space and with anything for each ellipsis.
fn fits(pattern: &str, text: &str) -> bool {
    let squeezed = |text: &str| text.split_whitespace().collect::<String>();
    let (pattern, text) = (squeezed(&pattern.replace("...", "…")), squeezed(text));
    let pieces: Vec<_> = pattern.split('…').collect();
    let [first, middle @ .., last] = pieces.as_slice() else { return pattern == text };
    let rest = text.strip_prefix(first);
    let rest = middle.iter().fold(rest, |rest, piece| Some(rest?.split_once(piece)?.1));
    rest.is_some_and(|rest| rest.ends_with(last))
}

#[test]
fn a_command_must_do_what_its_page_shows() {
    let text = "```console\nbob$ cat <<END\n$ a\nEND\n# one \\\n two\nsome … thing\n...\n```\n";
    let [quiet, shown] = &steps(&super::markdown::Page::parse("page", text).blocks[0])[..] else { panic!() };
    assert_eq!((quiet.account.as_deref(), quiet.command.as_str()), (Some("bob"), "cat <<END\n$ a\nEND"));
    assert_eq!((shown.account.as_deref(), shown.place.as_str()), (Some("root"), "page:5"));

    assert_eq!(quiet.fault(0, "anything", None), None);
    assert_eq!(quiet.fault(1, "", None), Some("it failed"));
    assert_eq!(quiet.fault(0, "cryptfs: warning: old", None), Some("it warned"));
    assert_eq!(quiet.fault(0, "cryptfs: warning: old", Some("old")), None);
    assert_eq!(quiet.fault(0, "", Some("old")), Some("it did not give the warning"));
    assert_eq!(shown.fault(0, "Passphrase for x: \nsome other thing\nand more", None), None);
    for printed in ["", "some", "not some other thing"] {
        assert_eq!(shown.fault(0, printed, None), Some("it printed something else"));
    }
}
