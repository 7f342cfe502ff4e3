# shellcheck shell=bash
# One volume through two clients of the kernel's NFS and SMB, mounted on /mnt/one and /mnt/two.

append_lines() {
    local number
    for number in {1..50}; do
        echo "$1 $number" >>"$1/log"
    done
}

# Writes every other byte of one page, starting at the offset $2.
write_neighbours() {
    python3 -c '
import os, sys
file = os.open(sys.argv[1] + "/page", os.O_WRONLY)
for offset in range(int(sys.argv[2]), 100, 2):
    os.pwrite(file, sys.argv[2].encode(), offset)
    os.fsync(file)' "$@"
}

count_in_sqlite() {
    { echo .timeout 120000 && printf 'update counter set n = n + 1;%.0s\n' {1..10}; } | sqlite3 -bail "$1/db"
}

# Runs a function on both views at once.
on_both() {
    local first
    "$1" one 0 &
    first=$!
    "$1" two 1
    wait "$first"
}

work_on_both() {
    local round
    new_volume /mnt/one/vault
    typing cryptfs mount /mnt/one/vault one
    typing cryptfs mount /mnt/two/vault two
    equal "$(status_of one shared) $(status_of two shared)" 'true true'

    write_letter one
    has_letter two
    unsynced_data >two/large
    cmp one/large <(unsynced_data)
    # Whether a client still has the old file open depends on timing.
    for round in {1..8}; do
        echo "shorter $round" >one/large
        equal "$(<two/large)" "shorter $round"
        echo "replaced $round" >two/new
        mv two/new two/large
        equal "$(<one/large)" "replaced $round"
    done

    fails 'failed to get lock' flock one/large flock --verbose --nonblock two/large true
    # The lock outlasts other openings of the file, and writes.
    fails 'failed to get lock' flock one/large sh -c \
        'cat one/large >/dev/null && echo >>one/large && sleep 1 && flock --verbose --nonblock two/large true'
    flock --wait 60 two/large true

    : >one/log
    on_both append_lines
    equal "$(sort one/log)" "$(printf '%s\n' {one,two}\ {1..50} | sort)"
    head -c 100 /dev/zero >one/page
    on_both write_neighbours
    equal "$(<two/page)" "$(printf '01%.0s' {1..50})"
}

share_a_database() {
    sqlite3 one/db 'create table counter (n); insert into counter values (0)'
    on_both count_in_sqlite
    equal "$(sqlite3 two/db 'select n from counter; pragma integrity_check')" $'20\nok'
}

unmount_and_check() {
    cryptfs unmount one
    cryptfs unmount two
    typing cryptfs check /mnt/two/vault
}

check_two_clients_of_nfs() {
    accounts ann
    export_nfs /srv/export
    mkdir /mnt/one /mnt/two
    # Two mounts of one version would be one client, with one cache.
    mount -t nfs -o vers=4.1 localhost:/srv/export /mnt/one
    mount -t nfs -o vers=4.2 localhost:/srv/export /mnt/two
    log_in ann
    as ann work_on_both
    as ann share_a_database
    as ann unmount_and_check
    is_sealed /srv/export/vault
}

check_two_clients_of_smb() {
    accounts ann
    export_smb /srv/share ann
    mount_smb share ann /mnt/one uid=ann,gid=ann
    mount_smb share ann /mnt/two uid=ann,gid=ann
    log_in ann
    # SMB cannot turn a read lock into a write lock, so SQLite is left out.
    as ann work_on_both
    as ann unmount_and_check
    is_sealed /srv/share/vault
}
