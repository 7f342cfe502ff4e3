# shellcheck shell=bash
# What the parts share.
#
# A part is a file of functions. Those named `check_NAME` run as root, in order, and fail at the first command that
# does. `! COMMAND` never stops a shell, so write `fails` instead. After each check, `tidy` removes its accounts and
# mounts, unless it has called `power_off_next`: then the next check finds the machine as it was left, booted again.

PATH=/usr/sbin:/usr/bin
# Every account's password, and every volume's passphrase. The file holds it too.
password='correct horse battery staple'
passphrase_file=/etc/passphrase

fail() {
    echo "$*" >&2
    return 1
}

equal() {
    [[ $1 == "$2" ]] || fail "expected \"$2\", got \"$1\""
}

contains() {
    [[ $1 == *"$2"* ]] || fail "expected \"$2\" in \"$1\""
}

# Runs a command that must fail, and print the words $1.
fails() {
    local printed
    if printed=$("${@:2}" 2>&1); then
        fail "\`${*:2}\` succeeded: $printed"
    else
        contains "$printed" "$1"
    fi
}

# Repeats a command until it succeeds.
eventually() {
    local deadline=$((SECONDS + 120))
    until "$@" &>/dev/null; do
        ((SECONDS < deadline)) || { "$@"; return; }
        sleep 0.5
    done
}

# Has the driver power the machine off once this check returns.
power_off_next() {
    touch /run/power-off
}

# Makes ordinary accounts.
accounts() {
    local name
    for name in "$@"; do
        useradd --create-home --shell /bin/bash --password "$(</etc/password-hash)" "$name"
    done
}

# Lets an account use sudo without typing its password.
make_admin() {
    echo "$1 ALL=(ALL:ALL) NOPASSWD: ALL" >"/etc/sudoers.d/check-$1"
}

# Logs in through sshd, with the password $2 or the usual one. A login is named USER or USER.ANYTHING, and lasts
# until `log_out`.
log_in() {
    TYPED=${2:-$password} SSH_ASKPASS=/job/guest/askpass SSH_ASKPASS_REQUIRE=force \
        ssh -fNM -S "/run/login-$1" -o PubkeyAuthentication=no -o NumberOfPasswordPrompts=1 "${1%%.*}@localhost"
}

# The same by an SSH key, so that PAM sees no password.
log_in_by_key() {
    give_ssh_key root "${1%%.*}"
    ssh -fNM -S "/run/login-$1" -o BatchMode=yes "${1%%.*}@localhost"
}

# Logs in at the machine itself: logind sees an active session on the seat, as for a desktop. An sshd of the user's own
# runs within that session, so that `as` and `log_out` work for it too.
log_in_at_the_seat() {
    local name=${1%%.*} session server
    give_ssh_key "$name"
    give_ssh_key root "$name"
    session="systemd-run --quiet --pipe --collect --uid $name -p PAMName=login -p TTYPath=/dev/tty1 -E XDG_SEAT=seat0 -E XDG_VTNR=1"
    server="/usr/sbin/sshd -i -f /dev/null -h /home/$name/.ssh/id_ed25519 -o SetEnv=XDG_RUNTIME_DIR=/run/user/$(id -u "$name")"
    ssh -fNM -S "/run/login-$1" -o BatchMode=yes -o "ProxyCommand=$session $server" "$name@localhost"
}

log_out() {
    ssh -q -S "/run/login-$1" -O exit localhost
}

# Runs a command or a function within the login $1, in the home folder.
as() {
    # shellcheck disable=SC2029,SC2154
    ssh -S "/run/login-$1" -o BatchMode=yes localhost "$(printf '%q ' /job/guest/call "$part" "${@:2}")"
}

# Runs a program with the passphrase on standard input.
typing() {
    "$@" <"$passphrase_file"
}

# Makes a volume in $1 whose passphrase is quick to try.
new_volume() {
    typing cryptfs init --kdf-cost low "$@" >/dev/null
}

# Prints one field of what `cryptfs status` says of the view $1.
status_of() {
    cryptfs status --json "$1" | jq -r ".mounts[0].$2"
}

has_no_jobs() {
    equal "$(systemctl list-jobs --no-legend)" ''
}

is_locked() {
    equal "$(status_of "$1" state)" locked
}

is_mounted() {
    findmnt --types fuse.cryptfs --noheadings --list --output target | grep -Fx -- "$1" >/dev/null
}

is_unmounted() {
    ! is_mounted "$1" || fail "$1 is mounted"
}

unit_is() {
    equal "$(systemctl show --value --property ActiveState "$1")" "$2"
}

write_letter() {
    mkdir -p "$1/papers"
    echo 'Dear Bob' >"$1/papers/letter.txt"
}

has_letter() {
    equal "$(cat "$1/papers/letter.txt")" 'Dear Bob'
}

# Checks that $1 is a volume that shows neither the letter's name nor its text.
is_sealed() {
    test -f "$1/cryptfs.toml"
    equal "$(find "$1" -name letter.txt; grep -rl 'Dear Bob' "$1")" ''
}

# Prints the $2th block of code on the page $1 of the installed manual, counted from the heading $3.
# New volumes get the low cost, since a login would give up on the default one under emulation.
manual() {
    awk -v wanted="$2" -v heading="$3" '
        /^```/ { inside = !inside; count += inside && found; next }
        !inside && /^#+ / && substr($0, index($0, " ") + 1) == heading { found = 1 }
        inside && count == wanted' "/usr/share/doc/cryptfs/docs/$1" |
        sed -E 's/cryptfs (init|encrypt|mount --init) /&--kdf-cost low /' | grep .
}

# Runs such a block. One of its commands can read the passphrase from standard input.
follow() {
    local commands
    commands=$(manual "$@")
    typing bash -euxc "$commands"
}

# Has logins unlock the volume ~/Vault on ~/Clear, and makes that volume with these further flags.
list_volume() {
    new_volume Vault "$@"
    mkdir -p .config/cryptfs
    printf '%s\n' '[[volume]]' 'dir = "~/Vault"' 'view = "~/Clear"' >.config/cryptfs/login.toml
}

enable_module() {
    pam-auth-update --disable cryptfs-home --enable cryptfs
}

# Lists the new volume ~/Vault for the user unit cryptfs@vault, with the passphrase file $1.
describe_unit() {
    new_volume Vault
    cryptfs open Vault Clear --as vault --passphrase-file "$1"
    cryptfs close vault
}

# Gives an account an SSH key that logs in as each further account.
give_ssh_key() {
    local name home
    home=$(getent passwd "$1" | cut -d : -f 6)
    runuser -u "$1" -- mkdir -p "$home/.ssh"
    [[ -e $home/.ssh/id_ed25519 ]] || runuser -u "$1" -- ssh-keygen -q -t ed25519 -N '' -f "$home/.ssh/id_ed25519"
    for name in "${@:2}"; do
        runuser -u "$name" -- mkdir -p "/home/$name/.ssh"
        cat "$home/.ssh/id_ed25519.pub" >>"/home/$name/.ssh/authorized_keys"
    done
}

# Prints what `hold_unsynced` writes.
unsynced_data() {
    seq 400000
}

# Leaves a program that has written the file $1, and keeps it open. At a signal it takes $2 seconds to end.
hold_unsynced() {
    local ready
    exec {ready}< <(unsynced_data | setsid --fork /job/guest/hold_unsynced.py "$1" "${2:-0}" 2>&1)
    read -r -u "$ready" ready
    equal "$ready" written
}

# Leaves a program that has nothing open. At a signal it waits $2 seconds, and then saves that data as $1.
save_at_signal() {
    local ready
    # shellcheck disable=SC2016
    local editor='trap "trap \"\" TERM HUP; sleep $2; unsynced_data >\"\$1\"; exit" TERM HUP; echo ready; exec &>/dev/null; while :; do sleep 1 & wait; done'
    exec {ready}< <(setsid --fork bash -c "$(declare -f unsynced_data); $editor" editor "$PWD/$1" "$2" </dev/null 2>&1)
    read -r -u "$ready" ready
    equal "$ready" ready
}

# Checks that the volume $1 lacks some of that yet. Otherwise a check of storing it could not fail.
lacks_unsynced() {
    (($(du -sB1 "$1" | cut -f 1) < ${2:-1} * $(unsynced_data | wc -c))) || fail "$1 has stored the writes already"
}

# Checks that the volume $1 is sound, and that each further argument is a whole file of `hold_unsynced` in it.
has_stored_unsynced() {
    local file
    for file in "${@:2}"; do
        typing cryptfs cat "$1" "$file" | cmp - <(unsynced_data)
    done
    typing cryptfs check "$1"
}

# Asks for a suspend to RAM, from which the real-time clock wakes the machine. The kernel may refuse it.
try_to_suspend() {
    local hook=/usr/lib/systemd/system-sleep/checks
    rm -f /run/awake
    # systemd runs this after the units, directly before and after the sleep.
    install -D /dev/stdin "$hook" <<'HOOK'
#!/bin/sh
if [ "$1" = pre ]; then
    cryptfs status --json >/run/at-sleep
    rtcwake --mode no --seconds 15
else
    touch /run/awake
fi
HOOK
    systemctl suspend
    eventually test -e /run/awake
    rm "$hook"
    eventually has_no_jobs
}

suspend_and_wake() {
    local before
    before=$(</sys/power/suspend_stats/success)
    try_to_suspend
    equal "$(</sys/power/suspend_stats/success)" $((before + 1))
}

# Prints the state that the first view was in during that sleep.
state_at_sleep() {
    jq -r '.mounts[0].state' /run/at-sleep
}

# Exports the new folder $1 to this machine, with the further options $2.
export_nfs() {
    mkdir -p /etc/exports.d
    install -d -m 777 "$1"
    echo "$1 127.0.0.1(rw,no_subtree_check${2:+,$2})" >"/etc/exports.d/${1##*/}.exports"
    # A server refuses to open files for this long after it starts.
    printf '[nfsd]\ngrace-time=10\nlease-time=10\n' >/etc/nfs.conf.d/checks.conf
    systemctl start nfs-server
    exportfs -r
}

# Shares the new folder $1 as //localhost/NAME, where NAME is its last part. The account $2 owns it, and can log in.
export_smb() {
    install -d -o "$2" -g "$2" "$1"
    printf '[%s]\npath = %s\nread only = no\n' "${1##*/}" "$1" >>/etc/samba/smb.conf
    printf '%s\n' "$password" "$password" | smbpasswd -s -a "$2"
    systemctl reload-or-restart smbd
}

# Mounts the share $1 on the new folder $3 as a client of its own, logged in as $2, with the further options $4.
mount_smb() {
    mkdir -p "$3"
    PASSWD=$password mount -t cifs -o "username=$2,nosharesock${4:+,$4}" "//localhost/$1" "$3"
}

# Makes a file system of the type $1 on a loop device, and mounts it on the new folder $2 with the options $3.
mount_new() {
    local image=/srv/${2##*/}.img
    mkdir -p "$2"
    truncate -s 256M "$image"
    "mkfs.$1" "$image" >/dev/null
    mount -t "$1" -o "loop${3:+,$3}" "$image" "$2"
}

has_no_process() {
    ! pgrep --list-full "$@"
}

# Removes what a check has made: logins, accounts, mounts, lines of fstab and all in /srv, /mnt and /media.
tidy() {
    local names name kinds socket
    names=$(awk -F : '$3 >= 1000 && $3 < 60000 { print $1 }' /etc/passwd)
    for socket in /run/login-*; do
        [[ ! -e $socket ]] || log_out "${socket#*-}" || rm -f "$socket"
    done
    pkill -KILL --full '^python3 /job/guest/' || true
    for name in $names; do
        systemctl stop "user-$(id -u "$name").slice"
        pkill -KILL --uid "$name" || true
    done
    if [[ -s /etc/fstab ]]; then
        : >/etc/fstab
        systemctl stop 'srv-*.automount'
        systemctl daemon-reload
    fi
    findmnt --types ext4 --noheadings --list --output source,target | sed -n 's|^/dev/loop[0-9]* *||p' | xargs -r umount -cl || true
    for kinds in fuse.cryptfs fuse.sshfs,nfs,nfs4,cifs,vfat,exfat; do
        findmnt --types "$kinds" --noheadings --list --output target | tac | xargs -r umount -cl || true
        eventually has_no_process --exact cryptfs --runstates R,S,D
    done
    for name in $names; do
        userdel --force "$name"
    done
    if compgen -G '/etc/exports.d/*' >/dev/null; then
        rm /etc/exports.d/*
        exportfs -r
    fi
    find /home /srv /mnt /media -mindepth 1 -delete
    rm -rf /etc/cryptfs /var/lib/cryptfs /etc/sudoers.d/check-* /root/.local
    : >/etc/fuse.conf
}
