# shellcheck shell=bash disable=SC2154
# The machine suspends to RAM, and its real-time clock wakes it.

check_the_unit_locks_before_sleep() {
    accounts ann
    make_admin ann
    log_in ann
    as ann new_volume Vault
    as ann typing cryptfs mount Vault Clear
    as ann write_letter Clear
    suspend_and_wake
    equal "$(state_at_sleep)" mounted
    as ann has_letter Clear

    as ann follow fstab-and-systemd.md 1 'Locking before sleep'
    trap 'systemctl disable cryptfs-lock-before-sleep' EXIT
    as ann hold_unsynced Clear/open
    lacks_unsynced /home/ann/Vault
    suspend_and_wake
    equal "$(state_at_sleep)" locked
    fails 'Required key not available' as ann cat Clear/papers/letter.txt
    has_stored_unsynced /home/ann/Vault open
    as ann typing cryptfs unlock Clear
    as ann has_letter Clear
}

check_a_home_folder_in_use_survives() {
    accounts ann
    runuser -u ann -- cryptfs encrypt --kdf-cost low /home/ann <"$passphrase_file" >/dev/null
    install -D -m 644 /dev/stdin /etc/cryptfs/login/ann.toml <<<$'[[volume]]\ndir = "~"'
    pam-auth-update --disable cryptfs --enable cryptfs-home
    systemctl enable cryptfs-lock-before-sleep
    trap 'systemctl disable cryptfs-lock-before-sleep; pam-auth-update --disable cryptfs-home' EXIT
    log_in ann
    as ann write_letter .
    suspend_and_wake
    equal "$(state_at_sleep)" mounted
    contains "$(journalctl --unit cryptfs-lock-before-sleep)" '/home/ann stays unlocked'
    as ann has_letter .
}
