//! Mounts that have no terminal, with the real `systemd-ask-password`.

use std::fs;
use std::os::unix::net::UnixDatagram;
use std::path::PathBuf;
use std::process::{Child, Command, Stdio};

use test_support::{Outcome, PASSPHRASE, eventually, require_tool};

use crate::machine::*;

/// Where the questions of the system go, and before systemd 257 those of users too.
pub const QUESTIONS: &str = "/run/systemd/ask-password";
/// The runtime folder of a user's manager.
pub const RUNTIME: &str = "/run/user";

/// Makes the folders that systemd makes at boot.
pub fn boot() {
    require_tool("systemd-ask-password");
    for folder in ["/run/systemd/system", QUESTIONS] {
        fs::create_dir_all(folder).unwrap();
    }
}

pub fn start(command: &mut Command) -> Child {
    command.stdin(Stdio::null()).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap()
}

/// Acts as a password agent until `asker` ends, and gives the last question and the outcome. `None` cancels.
pub fn answer(mut asker: Child, passphrase: Option<&str>) -> (String, Outcome) {
    let folders = [PathBuf::from(QUESTIONS), PathBuf::from(RUNTIME).join("systemd/ask-password")];
    let (mut answered, mut message) = (Vec::new(), None);
    eventually("the asker ends", || {
        for question in folders.iter().flat_map(fs::read_dir).flatten().flatten() {
            let name = question.file_name();
            if name.as_encoded_bytes().starts_with(b"ask.") && !answered.contains(&name) {
                let text = fs::read_to_string(question.path()).unwrap();
                let field = |key| text.lines().find_map(|line| line.strip_prefix(key)).unwrap();
                let reply = passphrase.map_or("-".into(), |passphrase| format!("+{passphrase}"));
                UnixDatagram::unbound().unwrap().send_to(reply.as_bytes(), field("Socket=")).unwrap();
                message = Some(field("Message=").to_owned());
                answered.push(name);
            }
        }
        asker.try_wait().unwrap().is_some()
    });
    let outcome = asker.wait_with_output().unwrap().into();
    (message.unwrap_or_else(|| panic!("nothing was asked: {outcome:?}")), outcome)
}

#[test]
fn a_line_without_a_passphrase_asks_the_agents() {
    with_each_helper(|root| {
        boot();
        prepare(root);
        set_fstab(&line(root, "noauto"));
        let mount = |passphrase| answer(start(&mut root.program("mount view")), passphrase);
        for (passphrase, code, words) in [(Some("wrong"), 12, "once more"), (None, 1, "got no passphrase")] {
            let (_, said) = root.unchanged_by(|| mount(passphrase));
            assert!(said.code == Some(code) && said.stderr.contains(words), "{said:#?}");
        }
        let (question, said) = mount(Some(PASSPHRASE));
        assert_eq!(question, format!("Passphrase for {}:", root.path("lower").display()));
        assert_notes(&said, "systemd-tty-ask-password-agent");
        root.write("view/note", "text");
        umount(root);
    });
}

#[test]
fn nothing_else_waits_for_an_agent() {
    installed(|root| {
        prepare(root);
        let without_input = |line| Outcome::of(root.command(line).stdin(Stdio::null()));
        without_input("lower view -o rw").fails(1, &["standard input"]);
        boot();
        without_input("mount lower view").fails(1, &["standard input"]);
        without_input("./missing view -o rw").fails(1, &["no volume"]);
        root.refuses("lower view -o rw", &["standard input"]);
    });
}
