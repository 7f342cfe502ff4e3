# shellcheck shell=bash disable=SC2154
# What commands keep of a tree on NFS and SMB, and shares that give new files to another user.

# Makes a tree with old times, and hard links that are writable and read-only.
make_tree() {
    mkdir -p "$1/sub/empty"
    unsynced_data >"$1/large"
    echo linked >"$1/one"
    ln "$1/one" "$1/two"
    ln "$1/one" "$1/sub/three"
    echo fixed >"$1/sub/read-only"
    ln "$1/sub/read-only" "$1/read-only"
    chmod 444 "$1/read-only"
    find "$1" -exec touch -d @1000000000 {} +
}

# Prints each entry's mtime, and each file's count of links and checksum.
describe() {
    (cd "$1" && find . -mindepth 1 -type d -printf '%P %Ts\n' -o -type f -printf '%P %Ts %n ' -exec cksum {} \;) | sort
}

# Runs cryptfs, which must succeed without a warning.
quietly() {
    local said
    said=$(typing cryptfs "$@" --quiet 2>&1 >/dev/null) || fail "$said"
    equal "$said" ''
}

holds_tree() {
    # SMB's client closes a written file a second late. Until then any search for holes flushes it, which resets its mtime.
    sleep 2
    rm -rf exported
    quietly export "$1" exported
    equal "$(describe exported)" "$(describe tree)"
}

# The folder $1/clear holds the tree already, made on the server.
copy_and_move() {
    make_tree tree
    new_volume "$1/vault"
    quietly import "$1/vault" tree
    holds_tree "$1/vault"
    # A second run compares each name with what is there.
    quietly import "$1/vault" tree

    new_volume local
    quietly import local "$1/clear"
    holds_tree local

    quietly encrypt --kdf-cost low "$1/clear"
    holds_tree "$1/clear"
    quietly rekey "$1/clear"
    holds_tree "$1/clear"
    quietly decrypt "$1/clear"
}

# Works in the volume $1 through a view on Clear, and again after mounting it anew.
work_in_view() {
    typing cryptfs mount -o noatime "$1" Clear
    write_letter Clear
    cryptfs unmount Clear
    typing cryptfs mount "$1" Clear
    echo 'Yours, Ann' >>Clear/papers/letter.txt
    echo new >Clear/papers/note
    equal "$(cat Clear/papers/{letter.txt,note})" $'Dear Bob\nYours, Ann\nnew'
}

own_the_view() {
    work_in_view "$1"
    equal "$(stat -c %U Clear/papers/letter.txt)" ann
    touch -d @5 Clear/papers/note
    chown ann Clear/papers/note
    cryptfs unmount Clear
    typing cryptfs mount -o ro "$1" Clear
    equal "$(stat -c %Y Clear/papers/note)" 5
    cryptfs unmount Clear
}

change_and_mend_the_header() {
    typing cryptfs key change --kdf-cost low --new-passphrase-file "$passphrase_file" "$1"
    rm "$1/cryptfs.toml.spare"
    typing cryptfs check --repair "$1"
    cmp "$1/cryptfs.toml" "$1/cryptfs.toml.spare"
}

# Runs all of that as ann on /mnt/one, which shows the folder $1, whose files belong to $2 on the server.
use_share() {
    make_tree "$1/clear"
    chown -R "$2:" "$1/clear"
    log_in ann
    as ann copy_and_move /mnt/one
    equal "$(describe "$1/clear")" "$(describe /home/ann/tree)"
    as ann own_the_view /mnt/one/vault
    as ann change_and_mend_the_header /mnt/one/vault
}

use_nfs_with_all_squash() {
    accounts ann
    export_nfs /srv/export all_squash
    mkdir /mnt/one
    mount -t nfs -o "$1" localhost:/srv/export /mnt/one
    use_share /srv/export nobody
}

check_nfs4_with_all_squash() {
    use_nfs_with_all_squash vers=4.2
}

check_nfs3_with_all_squash() {
    use_nfs_with_all_squash vers=3,nolock
}

# On an ordinary export, a colleague's files must not pass for one's own.
check_nfs_shows_other_owners_as_they_are() {
    accounts ann
    export_nfs /srv/export
    mkdir /mnt/one
    mount -t nfs localhost:/srv/export /mnt/one
    log_in ann
    as ann new_volume /mnt/one/vault
    as ann work_in_view /mnt/one/vault
    as ann cryptfs unmount Clear
    find /srv/export/vault -mindepth 2 -type f -exec chown nobody {} +
    umount /mnt/one
    mount -t nfs localhost:/srv/export /mnt/one
    as ann typing cryptfs mount /mnt/one/vault Clear
    equal "$(as ann stat -c %U Clear/papers/note)" nobody
    as ann cryptfs unmount Clear
}

# Without uid=, every file shows as root's. With noperm, the client leaves permissions to the server.
check_smb_with_noperm() {
    accounts ann
    export_smb /srv/noperm ann
    mount_smb noperm ann /mnt/one noperm
    use_share /srv/noperm ann
    equal "$(stat -c %Y /srv/noperm/clear)" 1000000000
    contains "$(findmnt --noheadings --output options /mnt/one)" ,serverino
}

copy_without_server_numbers() {
    make_tree /mnt/one/tree
    new_volume Vault
    fails '3 hard links could not be kept' typing cryptfs import Vault /mnt/one/tree
    equal "$(typing cryptfs cat Vault one two sub/three | xargs)" 'linked linked linked'
    fails 'is a hard link' typing cryptfs encrypt --kdf-cost low /mnt/one/tree
    typing cryptfs encrypt --kdf-cost low --allow-metadata-loss /mnt/one/tree
}

# The client then gives each name of a file a number of its own.
check_smb_without_server_numbers() {
    accounts ann
    export_smb /srv/numbers ann
    mount_smb numbers ann /mnt/one uid=ann,gid=ann,noserverino
    log_in ann
    as ann copy_without_server_numbers
}

encrypt_without_times() {
    write_letter "$1"
    fails 'does not let this user set file times' typing cryptfs encrypt --kdf-cost low "$1"
    equal "$(ls -A "$1")" papers
    typing cryptfs encrypt --kdf-cost low --allow-metadata-loss "$1"
    work_in_view "$1"
    cryptfs unmount Clear
}

# The client then lets everyone write, but only root set times.
check_smb_open_to_all() {
    accounts ann
    export_smb /srv/open ann
    mount_smb open ann /mnt/one file_mode=0777,dir_mode=0777
    log_in ann
    as ann encrypt_without_times /mnt/one/papers
    is_sealed /srv/open/papers
}
