//! fstab and login lists have no command line, yet must refuse a bad value in the words that `cryptfs mount` has for it.

use std::ffi::OsString;

use clap::{CommandFactory, Parser};
use nix::unistd::{User, geteuid};

use super::args::CommandLine;
use crate::login_list;
use crate::mount_helper::{HelperArgs, HelperCall};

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
    let list = login_list::user_path(&user);
    std::fs::create_dir_all(list.parent().unwrap()).unwrap();
    for (fields, flags) in [
        ("options = 'ro,fast'", "-oro,fast"),
        ("options = 'ro,'", "-oro,"),
        ("idle = 'soon'", "--idle=soon"),
        ("expire = ''", "--expire="),
        ("name = 'a'\nheader = '/b'", "--name=a --header=/b"),
    ] {
        std::fs::write(&list, format!("[[volume]]\ndir = '/dir'\n{fields}")).unwrap();
        let message = login_list::read(&user).unwrap()[0].settings().err().unwrap().message;
        let error = mount_error(flags);
        let expected = error.lines().next().unwrap().trim_start_matches("error: ");
        assert_eq!(message, format!("cannot use {}: {expected}", list.display()));
    }
}
