# shellcheck shell=bash
# Volumes on the kernel's vfat and exFAT, mounted as a desktop mounts a stick, and open to all.

long_name=$(printf 'n%.0s' {1..255})

fill() {
    new_volume /media/stick/vault
    typing cryptfs mount /media/stick/vault Clear
    write_letter Clear/before
    mv Clear/before/papers Clear/
    rmdir Clear/before
    echo lower >'Clear/what?'
    echo upper >'Clear/WHAT?'
    unsynced_data >"Clear/$long_name"

    echo early >Clear/deleted
    exec 3>>Clear/deleted
    exec 4<Clear/deleted
    rm Clear/deleted
    echo late >&3
    equal "$(cat <&4)" $'early\nlate'
    exec 3>&- 4<&-
    cryptfs unmount Clear

    write_letter /media/stick/documents
    typing cryptfs encrypt --kdf-cost low /media/stick/documents
}

read_back() {
    typing cryptfs check /media/stick/vault
    typing cryptfs mount /media/stick/vault Clear
    equal "$(LC_ALL=C ls Clear)" "$(printf '%s\n' 'WHAT?' "$long_name" papers 'what?')"
    has_letter Clear
    equal "$(cat 'Clear/what?' 'Clear/WHAT?')" $'lower\nupper'
    cmp "Clear/$long_name" <(unsynced_data)
    cryptfs unmount Clear
    equal "$(typing cryptfs cat /media/stick/documents papers/letter.txt)" 'Dear Bob'
}

use_a_stick() {
    local options
    accounts ann
    log_in ann
    for options in "uid=$(id -u ann),gid=$(id -g ann)" umask=000; do
        rm -rf /srv/stick.img /home/ann/.local
        mount_new "$1" /media/stick "$options"
        as ann fill
        is_sealed /media/stick/vault
        is_sealed /media/stick/documents
        umount /media/stick
        "fsck.$1" -n /srv/stick.img
        mount -o "loop,$options" /srv/stick.img /media/stick
        as ann read_back
        umount /media/stick
    done
}

check_vfat() {
    use_a_stick vfat
}

check_exfat() {
    use_a_stick exfat
}
