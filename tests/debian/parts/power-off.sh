# shellcheck shell=bash disable=SC2154
# The machine powers off while programs hold files with unsynced writes. Many views at once would hide a race.

# One program ends at the signal, which the daemon gets too. The other outlasts the daemon.
keep_busy() {
    hold_unsynced Clear/quick
    hold_unsynced Clear/slow 10
    lacks_unsynced Vault 2
}

has_lost_nothing() {
    equal "$(ls -A "/home/$1/Clear")" ''
    has_stored_unsynced "/home/$1/Vault" quick slow
}

start_run() {
    new_volume Vault
    unsynced_data >data
    setsid --fork cryptfs run Vault --passphrase-file "$passphrase_file" -- \
        sh -c 'exec /job/guest/hold_unsynced.py Vault/open 3 <data' &>said
    eventually grep -x written said
    lacks_unsynced Vault
}

check_mount_and_run() {
    accounts ann bob
    log_in ann
    log_in bob
    as ann new_volume Vault
    as ann typing cryptfs mount Vault Clear
    as ann keep_busy
    as bob start_run
    power_off_next
}

check_after_mount_and_run() {
    has_lost_nothing ann
    has_stored_unsynced /home/bob/Vault open
}

# Nothing is open in these views when the signal comes, and one covers its volume.
check_saves_at_the_signal() {
    enable_module
    accounts ann bob cy
    log_in ann.first
    as ann.first list_volume
    local name
    for name in ann bob cy; do log_in "$name"; done
    as bob new_volume Vault
    as bob typing cryptfs mount Vault Clear
    as cy new_volume Vault
    as cy typing cryptfs mount Vault
    as ann save_at_signal Clear/saved 1
    as bob save_at_signal Clear/saved 8
    as cy save_at_signal Vault/saved 1
    power_off_next
}

check_after_saves_at_the_signal() {
    local name
    for name in ann bob cy; do has_stored_unsynced "/home/$name/Vault" saved; done
    for name in ann bob; do fails 'Permission denied' runuser -u "$name" -- touch "/home/$name/Clear/late"; done
}

check_login_and_user_unit() {
    enable_module
    accounts ann bob
    log_in ann.first
    as ann.first list_volume
    log_in ann
    log_in bob
    as bob describe_unit "$passphrase_file"
    as bob systemctl --user start cryptfs@vault
    as ann keep_busy
    as bob keep_busy
    power_off_next
}

check_after_login_and_user_unit() {
    has_lost_nothing ann
    has_lost_nothing bob
}
