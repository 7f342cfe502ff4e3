# shellcheck shell=bash disable=SC2154
# The package's AppArmor rules, as far as Debian 12 can enforce them. It has none of Ubuntu's profiles, so the checks
# write profiles of the same shape.

policy=/etc/apparmor.d
shipped=/usr/share/cryptfs/apparmor

check_debian_gets_no_rules() {
    aa-enabled
    equal "$(grep -Rlw cryptfs "$policy")" ''
    unit_is apparmor active
}

# Installs a profile that allows mounts only below a home folder, in a package, so that dpkg fires the trigger.
install_fusermount_profile() {
    mkdir -p /srv/profile/{DEBIAN,"$policy"}
    printf '%s\n' 'Package: profile' 'Version: 1' 'Architecture: all' 'Maintainer: Nobody' 'Description: A profile' \
        >/srv/profile/DEBIAN/control
    cat >"/srv/profile/$policy/fusermount3" <<'PROFILE'
include <tunables/global>
profile fusermount3 /usr/bin/fusermount3 {
  capability,
  file,
  network,
  mount options=(nosuid,nodev,rw) -> @{HOME}/**/,
  umount @{HOME}/**/,
  include if exists <local/fusermount3>
}
PROFILE
    dpkg-deb --build /srv/profile /srv/profile.deb
    dpkg --install /srv/profile.deb
}

mount_on() {
    cd / && XDG_STATE_HOME=$XDG_RUNTIME_DIR typing cryptfs mount /srv/vault "$@"
}

leave() {
    cd / && cryptfs unmount "$1"
}

mount_another_type() {
    cd / && sshfs -o passive server: ~ </dev/null
}

check_a_view_on_the_home_folder() {
    accounts ann
    install -d -o ann /srv/clear /srv/vault
    log_in ann
    as ann new_volume /srv/vault
    trap 'apparmor_parser --remove $policy/fusermount3; dpkg --purge profile; rm $policy/local/fusermount3' EXIT
    printf '# Mine' >"$policy/local/fusermount3"
    install_fusermount_profile

    rm -r /home/ann/.[a-z]*
    as ann mount_on /home/ann -o noatime,noexec
    as ann write_letter /home/ann
    as ann leave /home/ann
    fails 'Permission denied' as ann mount_another_type

    fails 'hint: AppArmor' as ann mount_on /srv/clear
    manual apparmor.md 1 'A view in another place' >>"$policy/local/fusermount3"
    apparmor_parser --replace "$policy/fusermount3"
    as ann mount_on /srv/clear
    as ann has_letter /srv/clear
    as ann leave /srv/clear

    "$shipped/set-up" remove
    equal "$(<"$policy/local/fusermount3")" "$(echo '# Mine' && manual apparmor.md 1 'A view in another place')"
    fails 'hint: AppArmor' as ann mount_on /home/ann
}

labels_of_run_and_mount() {
    local label=/proc/self/attr/apparmor/current
    typing cryptfs run Vault -- cat "$label"
    typing cryptfs mount Vault Clear
    cat "${label/self/$(status_of Clear pid)}"
    typing cryptfs run Vault -- cat "$label"
}

check_the_profile_is_not_passed_on() {
    accounts ann
    log_in ann
    as ann new_volume Vault
    sed '/^abi /d; /^  userns,$/d' "$shipped/cryptfs" >/run/profile
    apparmor_parser --replace /run/profile
    trap 'apparmor_parser --remove /run/profile' EXIT

    # The program has the profile until its command starts.
    mkfifo -m 666 /srv/pipe
    as ann cryptfs run Vault --passphrase-file /srv/pipe -- true &
    exec 3>/srv/pipe
    equal "$(ps -C cryptfs -o label= | sort -u)" 'cryptfs (unconfined)'
    echo "$password" >&3
    exec 3>&-
    wait $!
    equal "$(as ann labels_of_run_and_mount)" $'unconfined\nunconfined\nunconfined'
}

check_a_refused_namespace_names_apparmor() {
    accounts ann
    log_in ann
    as ann new_volume Vault
    echo 'profile no_capabilities flags=(attach_disconnected) { file, network, signal, }' >/run/profile
    apparmor_parser --replace /run/profile
    trap 'apparmor_parser --remove /run/profile' EXIT
    fails 'hint: AppArmor' as ann typing aa-exec --profile no_capabilities cryptfs run Vault -- true
    eventually has_no_process --exact cryptfs
}
