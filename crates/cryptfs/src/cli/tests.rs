//! What must agree with the definition of the command line: the groups of the help, and the words in which fstab and
//! the list of volumes refuse a bad value.

use std::ffi::OsString;

use clap::{CommandFactory, Parser};
use nix::unistd::{User, geteuid};

use super::args::CommandLine;
use super::help::GROUPS;
use crate::mount_helper::{HelperArgs, HelperCall};
use crate::volume_list::login;

fn mount_error(flags: &str) -> String {
    let line = ["cryptfs", "mount"].into_iter().chain(flags.split(' ')).chain(["/dir", "/view"]);
    CommandLine::try_parse_from(line).err().expect("the flags are bad").to_string()
}

#[test]
fn the_mount_helper_refuses_values_as_the_command_line_does() {
    let empty =
        "passphrase-file= key-file= identity= accept-key= header= name= scope= idle= expire= ciphertext=";
    for options in empty.split(' ').chain(["scope=usr", "name=a,header=b", "header=b,force,idle=1s,name=a"]) {
        let line = ["mount.cryptfs", "/dir", "/view", "-o", options].map(OsString::from);
        let helper = HelperArgs::recognise(&line, CommandLine::command).unwrap().unwrap();
        let error = HelperCall::new(&helper, helper.fstab_options().unwrap(), CommandLine::command()).err();
        assert_eq!(error.unwrap().to_string(), mount_error(&format!("--{}", options.replace(',', " --"))));
    }
}

#[test]
fn a_login_list_refuses_values_as_the_command_line_does() {
    let home = tempfile::tempdir().unwrap();
    let own = User::from_uid(geteuid()).unwrap().unwrap();
    let user = User { name: "no such user".into(), dir: home.path().into(), ..own };
    let (file, list) = (login::users_list(&user), login::users_list(&user).path);
    std::fs::create_dir_all(list.parent().unwrap()).unwrap();
    for (fields, flags) in [
        ("options = 'ro,fast'", "-oro,fast"),
        ("options = 'ro,'", "-oro,"),
        ("idle = 'soon'", "--idle=soon"),
        ("scope = 'usr'", "--scope=usr"),
        ("expire = ''", "--expire="),
        ("name = 'a'\nheader = '/b'", "--name=a --header=/b"),
    ] {
        std::fs::write(&list, format!("[[volume]]\ndir = '/dir'\n{fields}")).unwrap();
        let message = login::volumes_in(&file).unwrap()[0].settings().err().unwrap().message;
        let error = mount_error(flags);
        let expected = error.lines().next().unwrap().trim_start_matches("error: ");
        assert_eq!(message, format!("cannot use {}: {expected}", list.display()));
    }
}

#[test]
fn the_help_has_each_visible_command_in_one_group() {
    let line = CommandLine::command();
    let mut visible =
        Vec::from_iter(line.get_subcommands().filter(|it| !it.is_hide_set()).map(|it| it.get_name()));
    let mut grouped = Vec::from_iter(GROUPS.iter().flat_map(|(_, names)| *names).copied());
    visible.sort();
    grouped.sort();
    assert_eq!(grouped, visible);
}
