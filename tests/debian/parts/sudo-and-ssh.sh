# shellcheck shell=bash
# What the manual does with sudo and ssh. The tests run the rest of it.

check_a_session_of_sudo_is_refused() {
    accounts ann
    make_admin ann
    log_in ann
    as ann new_volume Vault
    local mount="cryptfs mount --scope session Vault Clear --passphrase-file ${passphrase_file:?}"
    # sudo makes a session for its command only on a terminal.
    fails 'session of its own' as ann script --quiet --return --command "sudo -u ann $mount" /dev/null
    is_unmounted /home/ann/Clear
}

check_backing_up_a_covered_folder() {
    echo user_allow_other >/etc/fuse.conf
    mkdir /media/backup
    accounts ann
    make_admin ann
    log_in ann
    as ann write_letter Vault
    as ann typing cryptfs encrypt --kdf-cost low Vault
    as ann follow access.md 1 'Backing up a covered folder'
    as ann has_letter Vault
    mkdir /srv/copy
    tar -C /srv/copy -xf /media/backup/vault.tar
    is_sealed /srv/copy
    equal "$(typing cryptfs cat /srv/copy papers/letter.txt)" 'Dear Bob'
}

# Runs each line of the recipe's block $1 as the account in its prompt.
follow_team_share() {
    local lines line
    lines=$(manual recipes.md "$1" 'A team share')
    while read -r line; do
        as "${line%%\$ *}" typing bash -euxc "${line#*\$ }" </dev/null
    done <<<"$lines"
}

check_the_recipe_for_a_team_share() {
    accounts ann bob team
    give_ssh_key ann team
    give_ssh_key bob team
    cp /home/bob/.ssh/id_ed25519.pub /home/ann/bob.pub
    log_in ann
    log_in bob
    follow_team_share 1
    as ann write_letter Shared
    eventually as bob has_letter Shared
    as bob write_letter Shared/reply
    eventually as ann has_letter Shared/reply
    is_sealed /home/team/vault

    as bob cryptfs unmount Shared
    as bob fusermount3 -u team
    follow_team_share 2
    as bob sshfs -o idmap=user team@server: team
    fails 'cryptfs: error: ' as bob cryptfs ls team/vault --identity .ssh/id_ed25519
    as ann typing cryptfs mount team/vault Shared
    as ann has_letter Shared/reply
}
