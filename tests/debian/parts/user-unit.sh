# shellcheck shell=bash disable=SC2154
# cryptfs@.service under a user's service manager.

unit_property() {
    as ann systemctl --user show --value --property "$1" cryptfs@vault
}

is_inactive() {
    equal "$(unit_property ActiveState)" inactive
}

# The agent asks on its terminal, and `script` gives it one.
type_to_the_agent() {
    local asked=/run/agent-asked question
    eventually compgen -G '/run/systemd/ask-password/ask.*'
    question=$(compgen -G '/run/systemd/ask-password/ask.*')
    : >"$asked"
    # shellcheck disable=SC2094
    { eventually grep Passphrase "$asked" && echo "$1"; } |
        script --quiet --flush --command 'systemd-tty-ask-password-agent --query' "$asked"
    eventually test ! -e "$question"
}

has_status() {
    equal "$(unit_property ActiveState):$(unit_property ExecStart | grep -o 'status=[0-9]*')" "failed:status=$1"
}

check_asking_for_the_passphrase() {
    accounts ann
    log_in ann
    as ann new_volume Vault
    as ann follow fstab-and-systemd.md 1 'The user unit'
    fails failed as ann systemctl --user start cryptfs@vault
    eventually journalctl --quiet --boot --grep 'before systemd 257'

    setfacl --modify user:ann:rwx /run/systemd/ask-password
    trap 'setfacl --remove-all /run/systemd/ask-password' EXIT
    as ann systemctl --user start --no-block cryptfs@vault
    for _ in 1 2 3; do type_to_the_agent 'not the passphrase'; done
    eventually has_status 12
    as ann systemctl --user start --no-block cryptfs@vault
    type_to_the_agent "$password"
    eventually is_mounted /home/ann/Clear
    equal "$(status_of /home/ann/Clear idle_seconds)" 1800
}

check_starting_and_stopping() {
    accounts ann
    log_in ann
    as ann describe_unit "$passphrase_file"
    as ann systemctl --user enable --now cryptfs@vault
    equal "$(unit_property MainPID)" "$(status_of /home/ann/Clear pid)"
    as ann write_letter Clear
    as ann cryptfs unmount Clear
    eventually is_inactive

    log_out ann
    systemctl stop "user@$(id -u ann)"
    log_in ann
    eventually as ann has_letter Clear
    as ann hold_unsynced Clear/open
    lacks_unsynced /home/ann/Vault
    as ann systemctl --user stop cryptfs@vault
    is_inactive
    is_unmounted /home/ann/Clear
    has_stored_unsynced /home/ann/Vault open
}
