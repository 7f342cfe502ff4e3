//! SSH private keys in each form that ssh-keygen and OpenSSL write.

use std::fs;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use test_support::{Run, Shell, as_root, require_tool};

use super::{ADD, PASSPHRASE, ssh_key, volume};

const SECRET: &str = "secret";

/// Has ssh-keygen write the key `from` anew as `copy`.
fn rewrite(shell: &Shell, from: &str, flags: &str, passphrase: &str) {
    fs::copy(shell.path(from), shell.path("copy")).unwrap();
    shell.program(&format!("ssh-keygen -q -p -a 1 -f copy {flags} -N")).arg(passphrase).succeeds();
}

fn openssl(shell: &Shell, line: &str) {
    require_tool("openssl");
    shell.program(&format!("openssl {line}")).succeeds();
}

#[track_caller]
fn assert_copy_opens(shell: &Shell, passphrase: &str) {
    let cat = "cat lower note --identity copy";
    assert_eq!(shell.run_with(cat, passphrase).quiet_success(), "kept");
    if !passphrase.is_empty() {
        shell.run_with(cat, PASSPHRASE).fails(12, &["copy", "wrong passphrase"]);
    }
}

#[test]
fn an_rsa_key_opens_its_slot_in_every_form() {
    as_root(|shell| {
        volume(shell);
        ssh_key(shell, "rsa", "-t rsa -b 2048 -m PEM", "");
        shell.ok(&format!("{ADD} --recipient rsa.pub"));
        for (flags, passphrase) in [("-m PKCS8", ""), ("-m PKCS8", SECRET), ("", SECRET), ("-m PEM", SECRET)]
        {
            rewrite(shell, "rsa", flags, passphrase);
            assert_copy_opens(shell, passphrase);
        }
        shell.write("copy", format!("\u{feff}A note\n{}", shell.read("copy")).replace('\n', "\r\n"));
        assert_copy_opens(shell, SECRET);
        let files = format!("-in rsa -out copy -passout pass:{SECRET}");
        for command in [
            "rsa -traditional -des3",
            "rsa -traditional -aes256",
            "pkcs8 -topk8 -v2 des3 -v2prf hmacWithSHA1",
        ] {
            openssl(shell, &format!("{command} {files}"));
            assert_copy_opens(shell, SECRET);
        }
        for command in [
            "rsa -traditional -camellia128",
            "pkcs8 -topk8 -v1 PBE-SHA1-3DES",
            "pkcs8 -topk8 -v2 camellia128",
        ] {
            openssl(shell, &format!("{command} {files}"));
            shell.refuses("ls lower --identity copy", &["does not support", "ssh-keygen -p"]);
            shell.program(&format!("ssh-keygen -q -p -f copy -P {SECRET} -N")).arg("").succeeds();
            assert_copy_opens(shell, "");
        }
    });
}

#[test]
fn an_ed25519_key_opens_its_slot_under_every_cipher_and_as_pkcs8() {
    as_root(|shell| {
        volume(shell);
        ssh_key(shell, "ed", "-t ed25519", "");
        shell.ok(&format!("{ADD} --recipient ed.pub"));
        for cipher in ["chacha20-poly1305@openssh.com", "aes128-gcm@openssh.com", "aes128-cbc", "3des-cbc"] {
            rewrite(shell, "ed", &format!("-Z {cipher}"), SECRET);
            assert_copy_opens(shell, SECRET);
        }

        // ssh-keygen reads such a key only from release 9.6 on, so its public key is put together here.
        openssl(shell, "genpkey -algorithm ed25519 -out copy");
        openssl(shell, "pkey -in copy -pubout -outform DER -out public");
        let public = fs::read(shell.path("public")).unwrap();
        let encoded =
            STANDARD.encode([b"\0\0\0\x0bssh-ed25519\0\0\0\x20", &public[public.len() - 32..]].concat());
        shell.write("copy.pub", format!("ssh-ed25519 {encoded}"));
        shell.ok(&format!("{ADD} --recipient copy.pub"));
        assert_copy_opens(shell, "");
    });
}

#[test]
fn a_key_that_cannot_open_a_slot_says_why() {
    as_root(|shell| {
        volume(shell);
        ssh_key(shell, "curve", "-t ecdsa", "");
        let words = ["type of SSH key", "ssh-keygen -t ed25519"];
        for (flags, passphrase) in [("", SECRET), ("-m PEM", SECRET), ("-m PKCS8", "")] {
            rewrite(shell, "curve", flags, passphrase);
            shell.refuses("ls lower --identity copy", &words);
        }
        // Here the type is encrypted too.
        rewrite(shell, "curve", "-m PKCS8", SECRET);
        shell.run_with("ls lower --identity copy", SECRET).fails(1, &words);

        ssh_key(shell, "ed", "-t ed25519", "");
        let whole = shell.read("ed");
        let line = whole.lines().nth(3).unwrap();
        for damaged in [whole[..200].to_owned(), whole.replace(line, &line[4..])] {
            shell.write("copy", damaged);
            shell.refuses("ls lower --identity copy", &["damaged", "backup"]);
        }
        shell.write("copy", "PuTTY-User-Key-File-3: ssh-ed25519\r\n");
        shell.refuses("ls lower --identity copy", &["puttygen"]);
        shell.write("exported", shell.program("ssh-keygen -e -f ed.pub").succeeds());
        shell.refuses(&format!("{ADD} --recipient exported"), &["another format", "ssh-keygen -i"]);
    });
}

#[test]
fn a_public_key_without_a_private_one_is_refused() {
    as_root(|shell| {
        volume(shell);
        let zero = age_core::primitives::bech32_encode(bech32::Hrp::parse("age").unwrap(), &[0; 32]);
        let neutral = STANDARD.encode([&b"\0\0\0\x0bssh-ed25519\0\0\0\x20\x01"[..], &[0; 31]].concat());
        for key in [zero, format!("ssh-ed25519 {neutral}")] {
            shell.write("key.pub", key);
            shell.refuses(&format!("{ADD} --recipient key.pub"), &["has no private key"]);
        }
    });
}
