//! The calls that SiriKali 1.8.6 makes from our back-end file, as its `engines.cpp` and `siritask.cpp` build them.

use std::fs;

use serde_json::Value;
use test_support::{Outcome, PASSPHRASE, Run, Shell, as_both};

const DIR: &str = "my vault, with commas";
const VIEW: &str = ".SiriKali/my vault";

fn field(name: &str) -> Value {
    let mut file: Value =
        serde_json::from_str(include_str!("../../../../dist/sirikali/cryptfs.json")).unwrap();
    assert!(!file[name].is_null(), "{name}");
    file[name].take()
}

fn text(value: Value) -> String {
    value.as_str().unwrap().into()
}

/// What the person has chosen in the dialogue.
#[derive(Default)]
struct Choices {
    typed_options: &'static [&'static str],
    read_only: bool,
    idle_minutes: Option<&'static str>,
}

/// A structure is split at spaces, and each placeholder that is a whole word becomes whole arguments.
fn arguments(shell: &Shell, structure: &str, choices: &Choices) -> Vec<String> {
    let path = |name: &str| shell.path(name).display().to_string();
    let flag = |name: &str, placeholder: &str, value: Option<String>| match value {
        Some(value) => text(field(name)).split(' ').map(|word| word.replace(placeholder, &value)).collect(),
        None => Vec::new(),
    };
    // It knows a volume by this file, and then always names it.
    let header = path(&format!("{DIR}/{}", text(field("configFileNames")[0].take())));
    let header = fs::exists(&header).unwrap().then_some(header);
    let options = [
        choices.typed_options.iter().map(|word| word.to_string()).collect(),
        flag("configFileArgument", "%{configFilePath}", header),
        flag("idleString", "%{timeout}", choices.idle_minutes.map(Into::into)),
    ];
    let mode = if choices.read_only { "ro" } else { "rw" };
    let subtype = if field("acceptsSubType") == true { ",subtype=Cryptfs" } else { "" };
    let source = path(DIR).replace(',', "SiriKaliSpecialCharacter001");
    let words = structure.split(' ').flat_map(|word| match word {
        "%{cipherFolder}" => vec![path(DIR)],
        "%{mountPoint}" | "%{plainFolder}" => vec![path(VIEW)],
        "%{createOptions}" | "%{mountOptions}" => options.concat(),
        "%{fuseOpts}" => vec!["-o".into(), format!("{mode},fsname=Cryptfs@{source}{subtype}")],
        word => vec![word.into()],
    });
    words.collect()
}

/// It makes both folders, writes the password with no line end, closes the pipe and waits for the output's end.
fn call(shell: &Shell, structure: &str, choices: &Choices, password: &str) -> Outcome {
    [DIR, VIEW].iter().for_each(|folder| fs::create_dir_all(shell.path(folder)).unwrap());
    let typed = text(field("passwordFormat")).replace("%{password}", password);
    assert!(!typed.ends_with('\n'));
    Outcome::fed(shell.command("").args(arguments(shell, &text(field(structure)), choices)), typed)
}

fn mount(shell: &Shell, choices: &Choices, password: &str) -> Outcome {
    call(shell, "mountControlStructure", choices, password)
}

fn unmount(shell: &Shell) {
    shell.program("fusermount3 -u").arg(shell.path(VIEW)).succeeds();
    fs::remove_dir(shell.path(VIEW)).unwrap();
}

#[test]
fn it_creates_mounts_lists_and_unmounts() {
    as_both(|shell| {
        assert_eq!(field("executableName"), "cryptfs");
        let cheap = Choices { typed_options: &["--kdf-cost", "low"], ..Choices::default() };
        call(shell, "createControlStructure", &cheap, PASSPHRASE).quiet_success();
        assert_eq!(shell.is_mounted(VIEW), field("autoMountsOnVolumeCreation"));
        let wrong = mount(shell, &Choices::default(), "not the passphrase");
        assert_eq!(wrong.code.unwrap().to_string(), field("wrongPasswordErrorCode"));

        mount(shell, &Choices::default(), PASSPHRASE).quiet_success();
        shell.write(format!("{VIEW}/note"), "kept");
        // Its list of volumes is the mount table's type, source and owner.
        let escaped = |name: &str| shell.path(name).display().to_string().replace(' ', "\\040");
        let listed = format!(" - {} {} ", text(field("fuseNames")[0].take()), escaped(DIR));
        let table = fs::read_to_string("/proc/self/mountinfo").unwrap();
        let row = table.lines().find(|row| row.contains(&escaped(VIEW))).unwrap();
        assert!(row.contains(&listed) && row.contains("user_id="), "{row}");
        let properties = arguments(shell, &text(field("volumePropertiesCommands")[0].take()), &cheap);
        assert!(shell.command("").args(&properties[1..]).succeeds().contains(DIR));
        unmount(shell);

        let choices = Choices { read_only: true, idle_minutes: Some("15"), ..Choices::default() };
        mount(shell, &choices, PASSPHRASE).quiet_success();
        assert_eq!(shell.read(&format!("{VIEW}/note")), "kept");
        assert!(fs::write(shell.path(VIEW).join("other"), "").is_err());
        assert_eq!(shell.status(shell.path(VIEW))["idle_seconds"], 900);
        unmount(shell);

        let version = shell.ok(&text(field("versionArgumentString")));
        let place = |index: usize| field("versionStringTextPosition")[index].as_u64().unwrap() as usize;
        let word = version.lines().nth(place(0)).unwrap().split(' ').nth(place(1));
        assert_eq!(word, Some(env!("CARGO_PKG_VERSION")));
    });
}
