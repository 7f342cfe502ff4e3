# shellcheck shell=bash disable=SC2154
# The manual's lines for fstab, at a real boot and a real power-off.

check_lines() {
    accounts ann
    log_in ann
    as ann new_volume Vault
    as ann mkdir Clear
    install -m 600 "$passphrase_file" /etc/vault.pass
    new_volume /srv/vault
    new_volume /srv/archive
    export_nfs /srv/export no_root_squash
    systemctl enable nfs-server
    new_volume /srv/export/vault
    {
        manual fstab-and-systemd.md 1 fstab
        manual fstab-and-systemd.md 1 'On network storage' | sed '/fuse.cryptfs/s/_netdev/&,allow_other/'
        printf '%s\n' '/media/no\040disk%n/vault /srv/absent fuse.cryptfs nofail,passphrase-file=/etc/vault.pass 0 0'
        echo '/media/none /srv/later fuse.cryptfs nofail,x-systemd.automount,passphrase-file=/etc/vault.pass 0 0'
        echo '/mnt/nas/vault /srv/on-demand fuse.cryptfs _netdev,x-systemd.automount,passphrase-file=/etc/vault.pass 0 0'
    } >/etc/fstab
    power_off_next
}

answer_the_agent() {
    local question
    eventually compgen -G '/run/systemd/ask-password/ask.*'
    question=$(compgen -G '/run/systemd/ask-password/ask.*')
    echo "$password" | /usr/lib/systemd/systemd-reply-password 1 "$(sed -n 's/^Socket=//p' "$question")"
}

check_the_boot() {
    local asking
    equal "$(journalctl --quiet --boot --grep 'ordering cycle')" ''
    equal "$(systemctl --failed --plain --no-legend)" ''
    is_mounted /srv/clear
    is_mounted /srv/team
    equal "$(status_of /srv/team shared)" true

    # The view of a missing DIR has not failed, and yet nothing that needs it starts.
    unit_is srv-absent.mount inactive
    fails dependency systemd-run --wait --property RequiresMountsFor=/srv/absent touch /srv/absent/leak
    test ! -e /srv/absent/leak
    fails 'No such device' timeout 60 touch /srv/later/leak
    new_volume '/media/no disk%n/vault'
    systemctl start srv-absent.mount
    is_mounted /srv/absent

    write_letter /srv/old &
    asking=$!
    answer_the_agent
    wait "$asking"
    is_sealed /srv/archive

    log_in ann
    as ann typing mount /home/ann/Clear
    as ann write_letter Clear
    as ann umount /home/ann/Clear
    is_unmounted /home/ann/Clear
    is_sealed /home/ann/Vault

    # systemd unmounts /srv/team after the logins have ended. With `nofail`, /srv/clear is still busy at its turn.
    chmod 777 /srv/clear /srv/team
    as ann hold_unsynced /srv/clear/open 5
    as ann hold_unsynced /srv/team/open 5
    lacks_unsynced /srv/vault
    power_off_next
}

check_after_power_off() {
    systemctl disable nfs-server
    equal "$(journalctl --quiet --boot -1 --grep 'Failed unmounting srv-team')" ''
    cmp /srv/clear/open <(unsynced_data)
    cmp /srv/team/open <(unsynced_data)
    systemctl stop srv-team.mount
    eventually cmp /srv/on-demand/open <(unsynced_data)
    equal "$(systemctl --failed --plain --no-legend)" ''
}
