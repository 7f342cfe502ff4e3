# shellcheck shell=bash disable=SC2154
# The login module, under sshd, sudo, passwd and systemd-logind.

new_password='another long password'

with_listed_volume() {
    enable_module
    accounts ann
    log_in ann.first
    as ann.first list_volume
    log_out ann.first
    log_in ann
    as ann write_letter Clear
}

has_sessions() {
    equal "$(pgrep --count --full '^sshd: ann \[priv\]')" "$1"
}

check_setting_it_up() {
    accounts ann
    make_admin ann
    log_in ann.first
    as ann.first follow login.md 1 'Setting it up'
    as ann.first follow login.md 2 'Setting it up'
    log_out ann.first
    is_unmounted /home/ann/Clear

    log_in ann
    as ann write_letter Clear
    is_sealed /home/ann/Dropbox/Vault
}

check_the_last_logout_stores_and_locks() {
    with_listed_volume
    log_in ann.second
    log_out ann
    eventually has_sessions 1
    as ann.second has_letter Clear
    as ann.second hold_unsynced Clear/open 60
    lacks_unsynced /home/ann/Vault
    log_out ann.second
    eventually is_locked /home/ann/Clear
    has_stored_unsynced /home/ann/Vault open

    log_in_by_key ann.key
    fails 'Required key not available' as ann.key cat Clear/papers/letter.txt
    log_in ann
    as ann has_letter Clear
}

check_the_password_for_sudo_unlocks() {
    with_listed_volume
    echo 'ann ALL=(ALL) ALL' >/etc/sudoers.d/check-ann
    as ann cryptfs lock Clear
    fails 'incorrect password' as ann sudo --stdin true <<<'not the password'
    is_locked /home/ann/Clear
    as ann typing sudo --stdin true
    as ann has_letter Clear
}

check_a_session_that_systemd_ends_loses_nothing() {
    with_listed_volume
    as ann hold_unsynced Clear/open 10
    lacks_unsynced /home/ann/Vault
    as ann save_at_signal Clear/saved 1
    loginctl terminate-session "$(as ann printenv XDG_SESSION_ID)"
    eventually has_no_process --exact cryptfs
    has_stored_unsynced /home/ann/Vault open saved
    fails 'Permission denied' runuser -u ann -- touch /home/ann/Clear/late
    log_in ann.next
    as ann.next has_letter Clear
}

check_a_view_mounted_by_hand_outlasts_the_programs_of_its_session() {
    accounts ann
    log_in ann
    as ann new_volume Vault
    as ann typing cryptfs mount Vault
    as ann save_at_signal Vault/saved 8
    loginctl terminate-session "$(as ann printenv XDG_SESSION_ID)"
    eventually has_no_process --exact cryptfs
    fails 'not connected' runuser -u ann -- touch /home/ann/Vault/late
    cryptfs unmount /home/ann/Vault
    has_stored_unsynced /home/ann/Vault saved
}

change_password() {
    printf '%s\n' "$1" "$2" "$2" | passwd
}

volume_has_the_new_password() {
    log_out ann
    eventually is_locked /home/ann/Clear
    log_in ann "$new_password"
    as ann has_letter Clear
}

check_passwd() {
    with_listed_volume
    as ann change_password "$password" "$new_password"
    volume_has_the_new_password
}

# As on Fedora and RHEL, passwd has a substack in which pam_unix is `sufficient`, and pam_deny comes last.
check_passwd_with_the_lines_for_fedora() {
    with_listed_volume
    cp /etc/pam.d/passwd /run/passwd
    trap 'mv /run/passwd /etc/pam.d/passwd; umount --quiet /etc/shadow || true' EXIT
    echo 'password substack system-auth' >/etc/pam.d/passwd
    # No module above pam_unix asks for the password here.
    manual login.md 1 'Fedora and RHEL' | grep ^password | sed 's/ use_authtok//' >/etc/pam.d/system-auth
    echo 'password required pam_deny.so' >>/etc/pam.d/system-auth

    # pam_unix cannot rename its new file over a mount point.
    mount --bind /etc/shadow /etc/shadow
    fails 'password unchanged' as ann change_password "$password" "$new_password"
    typing cryptfs ls /home/ann/Vault
    umount /etc/shadow
    as ann change_password "$password" "$new_password"
    volume_has_the_new_password
}

check_the_recipe_for_a_home_folder() {
    accounts ann bob
    make_admin bob
    runuser -u ann -- /job/guest/call "$part" write_letter /home/ann
    log_in bob
    as bob chmod 700 .
    as bob follow recipes.md 1 'A home folder at login'
    is_sealed /home/ann
    test -s "/var/lib/cryptfs/$(id -u ann)/volumes.json"

    # sshd cannot read keys in the home folder.
    give_ssh_key root
    install -m 644 /root/.ssh/id_ed25519.pub /etc/ssh/keys-ann
    echo 'AuthorizedKeysFile .ssh/authorized_keys /etc/ssh/keys-%u' >/etc/ssh/sshd_config.d/keys.conf
    systemctl reload ssh
    eventually ssh -fNM -S /run/login-ann.key -o BatchMode=yes ann@localhost
    fails 'Required key not available' as ann.key touch /home/ann/late
    as ann.key typing cryptfs unlock /home/ann
    as ann.key has_letter .
    log_out ann.key
    eventually is_locked /home/ann

    for _ in 1 2; do
        log_in ann
        as ann has_letter .
        equal "$(as ann systemctl --user is-system-running --wait)" running
        log_out ann
        eventually is_locked /home/ann
        fails 'Required key not available' as bob sudo -u ann cat /home/ann/papers/letter.txt
    done
}
