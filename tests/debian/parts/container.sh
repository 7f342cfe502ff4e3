# shellcheck shell=bash disable=SC2154
# Containers: through udisks and with root, at boot, login and power-off, short of memory, and asleep.

view=/home/ann/Clear

new_container() {
    new_volume "$1" --container "${2:-200M}"
}

shows_files() {
    equal "$(stat --file-system --format %T "$1/")" ext2/ext3
}

has_no_loop_device() {
    equal "$(compgen -G '/sys/block/loop*/loop')" ''
}

# Checks that no mount, loop device, link or process is left, and that the view's folder takes no saves.
has_left_nothing() {
    eventually has_no_loop_device
    eventually has_no_process --exact 'cryptfs|wrapfs-mounter' --runstates R,S,D
    equal "$(findmnt --types fuse.cryptfs; find /home/ann -maxdepth 1 \( -type l -o -name '.Clear*' \))" ''
    fails 'Permission denied' runuser -u ann -- touch "$view/late"
}

# Ann mounts a new container of the size $1, and has no right but that of sitting at the machine.
with_udisks() {
    accounts ann
    log_in_at_the_seat ann
    as ann new_container Vault "${1:-}"
    as ann typing cryptfs mount Vault Clear
    as ann write_letter Clear
}

with_sudo() {
    accounts ann
    make_admin ann
    log_in ann
    as ann new_container Vault "${1:-}"
    as ann mkdir Clear
    as ann typing sudo cryptfs mount Vault Clear
    as ann write_letter Clear
}

stored_mib() {
    du -sm "$1" | cut -f 1
}

stores_less_than() {
    (($(stored_mib /home/ann/Vault) < $1)) || fail "the container takes $(stored_mib /home/ann/Vault) MiB"
}

# Leaves `write_on.py` at work on Clear/$1. What it prints goes to the file $1.said.
write_on() {
    setsid --fork /job/guest/write_on.py "Clear/$1" "${@:2}" &>"$1.said" </dev/null
    eventually grep -x ready "$1.said"
}

# Checks that the writer of $1 has been refused, and that the view has all that was accepted from it.
was_refused_and_lost_nothing() {
    eventually grep ^E "/home/ann/$1.said"
    equal "$(stat --format %s "$view/$1")" "$(sed -n 's/^E[A-Z]* //p' "/home/ann/$1.said")"
}

check_udisks() {
    with_udisks
    shows_files "$view"
    equal "$(cat /sys/block/loop*/loop/{dio,autoclear} | xargs)" '1 1'
    contains "$(findmnt --noheadings --output options --target "$view/")" nosuid,nodev
    contains "$(udisksctl info --block-device /dev/loop0 | grep HintIgnore)" true
    equal "$(as ann stat --dereference --format '%U %a' Clear)" 'ann 700'
    equal "$(as ann status_of Clear view):$(as ann status_of Clear state)" "$view:mounted"
    equal "$(as ann env --chdir Clear cryptfs status --json . | jq -r '.mounts[0].view')" "$view"
    fails 'already mounted' as ann typing cryptfs mount Vault Clear
    fails 'Permission denied' as ann ls .Clear.cryptfs-view/

    as ann cryptfs lock Clear
    eventually has_no_loop_device
    fails 'Required key not available' as ann touch Clear/late
    as ann typing cryptfs unlock Clear
    as ann cryptfs grow Vault 400M
    (($(df -m --output=size "$view/" | tail -n 1) > 300))
    as ann has_letter Clear

    as ann dd if=/dev/zero of=Clear/large bs=1M count=60 conv=fsync status=none
    fails 'takes' stores_less_than 60
    as ann rm Clear/large
    as ann cryptfs unmount Clear
    has_left_nothing
    stores_less_than 30
    is_sealed /home/ann/Vault
    as ann typing cryptfs check Vault

    as ann typing cryptfs mount Vault Clear -o ro,noexec
    contains "$(findmnt --noheadings --output options --target "$view/")" ro,nosuid,nodev,noexec
    as ann has_letter Clear
    as ann cryptfs unmount Clear

    # A file manager's eject button does as this `umount`, which asks udisks.
    for _ in 1 2; do
        as ann typing cryptfs open ./Vault Clear
        as ann umount "$(readlink "$view")"
        has_left_nothing
    done
    as ann typing cryptfs open Vault
    as ann has_letter Clear
    as ann cryptfs close Vault
    has_left_nothing
}

check_udisks_with_user_allow_other() {
    echo user_allow_other >/etc/fuse.conf
    with_udisks
    fails 'Permission denied' ls /home/ann/.Clear.cryptfs-view/
    as ann dd if=/dev/zero of=Clear/large bs=1M count=40 conv=fsync status=none
    fails 'takes' stores_less_than 40
    as ann rm Clear/large
    as ann cryptfs sync Clear
    eventually stores_less_than 30
    as ann cryptfs unmount Clear
    has_left_nothing
}

# No refusal here is given a passphrase, so each must come before the question.
check_what_udisks_refuses() {
    accounts ann
    log_in ann.remote
    as ann.remote new_container Vault
    fails 'polkit does not allow' as ann.remote cryptfs mount Vault Clear </dev/null
    log_in_at_the_seat ann
    fails 'polkit does not allow' as ann.remote cryptfs mount Vault Clear </dev/null
    fails 'no D-Bus' as ann env DBUS_SYSTEM_BUS_ADDRESS=unix:path=/home/ann/no-bus cryptfs mount Vault Clear </dev/null
    fails 'name a VIEW' as ann cryptfs mount Vault </dev/null
    systemctl mask --runtime --now udisks2
    trap 'systemctl unmask --runtime udisks2' EXIT
    fails 'udisks does not answer' as ann cryptfs mount Vault Clear </dev/null
    systemctl unmask --runtime udisks2

    as ann new_container Large 20G
    as ann mkdir Clear
    fails 'could need' as ann typing cryptfs mount Large Clear
    has_left_nothing
    as ann typing cryptfs mount Vault Clear
    fails 'could need' as ann cryptfs grow Vault 20G
    shows_files "$view"
}

# Takes the container from under its writers in each way. Any arguments go before `cryptfs`.
take_it_from_writers() {
    as ann write_on idle
    fails 'open for writing' as ann "$@" cryptfs lock Clear
    fails 'in use by' as ann "$@" cryptfs unmount Clear
    as ann "$@" cryptfs lock --force Clear
    fails 'Required key not available' as ann "$@" touch Clear/late
    as ann typing "$@" cryptfs unlock Clear
    # The old loop device goes only now, and must not take the new one along.
    pkill -USR1 --full '^python3 .*write_on'
    was_refused_and_lost_nothing idle
    sleep 3
    as ann has_letter Clear

    as ann write_on busy --busy
    as ann "$@" cryptfs unmount --force Clear
    as ann typing "$@" cryptfs mount Vault Clear
    was_refused_and_lost_nothing busy

    as ann write_on orphan
    as ann sync Clear/orphan
    kill -KILL "$(status_of "$view" pid)"
    eventually fails 'not connected' as ann "$@" touch Clear/late
    pkill -USR1 --full '^python3 .*write_on'
    as ann typing "$@" cryptfs mount Vault Clear
    was_refused_and_lost_nothing orphan
    as ann has_letter Clear
    as ann "$@" cryptfs unmount Clear
    has_left_nothing
    as ann typing cryptfs check Vault
}

check_udisks_under_writers() {
    with_udisks
    take_it_from_writers
}

# Like `write_on apart`, in a mount namespace that no unmount reaches.
write_on_apart() {
    setsid --fork unshare --map-current-user --mount /job/guest/write_on.py Clear/apart &>apart.said </dev/null
    eventually grep -x ready apart.said
}

check_udisks_with_a_writer_in_another_namespace() {
    with_udisks
    as ann write_on_apart
    as ann cryptfs lock --force Clear
    pkill -USR1 --full '^python3 .*write_on'
    as ann typing cryptfs unlock Clear
    was_refused_and_lost_nothing apart
    as ann cryptfs unmount Clear
    has_left_nothing
}

check_udisks_without_its_mounter() {
    with_udisks
    as ann cryptfs sync Clear
    pkill -KILL --exact wrapfs-mounter
    eventually has_no_process --exact cryptfs --runstates R,S,D
    fails 'not connected' as ann touch Clear/late
    as ann typing cryptfs mount Vault Clear
    as ann has_letter Clear
    as ann cryptfs unmount Clear
    has_left_nothing
}

check_sudo() {
    with_sudo
    shows_files "$view"
    equal "$(stat --format '%F %U %a' "$view")" 'directory ann 700'
    take_it_from_writers sudo

    as ann typing cryptfs mount Vault Clear -o image
    as ann mkdir Files
    as ann fuse2fs -o ro Clear/container.ext4 Files
    as ann has_letter Files
    as ann fusermount3 -u Files
}

# Leaves unsynced data in the view $2 of the container $1, as the login $3. Its writer takes 5 seconds to end.
leave_unsynced() {
    local before
    sync
    before=$(stored_mib "$1")
    as "$3" hold_unsynced "$2/open" 5
    (($(stored_mib "$1") < before + 2)) || fail "$1 has stored the writes already"
}

check_fstab() {
    accounts ann bob cy
    log_in ann
    log_in bob
    as ann new_container Vault
    as bob new_container Vault
    as ann mkdir Clear
    as bob mkdir Clear
    {
        echo "/home/ann/Vault /home/ann/Clear fuse.cryptfs passphrase-file=$passphrase_file 0 0"
        echo "/home/bob/Vault /home/bob/Clear fuse.cryptfs setuid=bob,passphrase-file=$passphrase_file 0 0"
    } >/etc/fstab
    power_off_next
}

# Checks that each thread of the daemon of the view $1 has the flag PF_MEMALLOC_NOIO.
is_io_flusher() {
    local stat fields
    for stat in "/proc/$(status_of "$1" pid)"/task/*/stat; do
        read -r -a fields < <(sed 's/.*) //' "$stat")
        ((fields[6] & 0x80000)) || fail "$stat lacks the flag"
    done
}

check_the_boot() {
    local name
    equal "$(systemctl --failed --plain --no-legend)" ''
    for name in ann bob; do
        log_in "$name"
        shows_files "/home/$name/Clear"
        is_io_flusher "/home/$name/Clear"
        as "$name" write_letter Clear
    done
    equal "$(ps -o user= -p "$(status_of /home/bob/Clear pid)")" bob
    as bob cryptfs lock Clear
    as bob typing cryptfs unlock Clear
    systemctl restart home-ann-Clear.mount home-bob-Clear.mount

    log_in_at_the_seat cy
    as cy new_container Vault
    as cy typing cryptfs mount Vault Clear
    as cy write_letter Clear
    for name in ann bob cy; do leave_unsynced "/home/$name/Vault" Clear "$name"; done
    as cy save_at_signal Clear/saved 1
    as bob save_at_signal Clear/saved 1
    power_off_next
}

check_after_power_off() {
    local name
    equal "$(systemctl --failed --plain --no-legend)" ''
    # The third loop device is that of udisks, whose journal is failed on purpose if a program outlasts the daemon.
    equal "$(journalctl --quiet --boot -1 --grep 'Failed unmounting home-(ann|bob)|error.*loop[01]')" ''
    log_in_at_the_seat cy
    fails 'Permission denied' as cy touch Clear/late
    as cy typing cryptfs mount Vault Clear
    for name in ann bob cy; do
        has_letter "/home/$name/Clear"
        cmp "/home/$name/Clear/open" <(unsynced_data)
    done
    for name in bob cy; do cmp "/home/$name/Clear/saved" <(unsynced_data); done
    systemctl stop home-ann-Clear.mount home-bob-Clear.mount
    as cy cryptfs unmount Clear
    has_left_nothing
}

check_login() {
    enable_module
    cp /etc/pam.d/common-session /run/common-session
    trap 'mv /run/common-session /etc/pam.d/common-session' EXIT
    sed -i '/pam_cryptfs/s/$/ containers/' /etc/pam.d/common-session
    accounts ann
    log_in ann.first
    as ann.first list_volume --container 200M
    log_out ann.first

    log_in ann
    as ann write_letter Clear
    shows_files "$view"
    is_io_flusher "$view"
    leave_unsynced /home/ann/Vault Clear ann
    log_out ann
    eventually is_locked "$view"
    log_in_by_key ann.key
    fails 'Required key not available' as ann.key touch Clear/late
    log_in ann
    as ann has_letter Clear
    cmp "$view/open" <(unsynced_data)

    as ann save_at_signal Clear/saved 1
    # The first login's writer has kept its loop device.
    pkill -KILL --full '^python3 .*hold_unsynced'
    loginctl terminate-user ann
    eventually is_locked "$view"
    eventually has_no_loop_device
    log_in ann.next
    as ann.next has_letter Clear
    cmp "$view/saved" <(unsynced_data)
}

# Leaves 100 MiB of memory, of which a program churns $1, and dirties four times as much in the view: half by `write`
# and half through a mapping. The driver's time limit catches a deadlock.
write_while_memory_is_short() {
    local hogs ready writer
    exec {ready}< <(exec /job/guest/memory.py lock 100)
    hogs=$!
    read -r -u "$ready" ready
    /job/guest/memory.py churn "$1" &
    hogs+=" $!"
    as ann dd if=/dev/zero of=Clear/written bs=1M count=200 conv=fsync status=none &
    writer=$!
    as ann /job/guest/memory.py dirty Clear/mapped 200
    wait "$writer"
    # This fails if the kernel has killed one for lack of memory.
    for ready in $hogs; do kill "$ready"; done
    as ann rm Clear/written Clear/mapped
}

write_with_and_without_swap() {
    write_while_memory_is_short 20
    fallocate --length 400M /srv/swap
    chmod 600 /srv/swap
    mkswap --quiet /srv/swap
    swapon /srv/swap
    trap 'swapoff /srv/swap' EXIT
    write_while_memory_is_short 90
    (($(sed -n 's/^pswpout //p' /proc/vmstat) > 0))
    as ann has_letter Clear
}

check_memory_pressure() {
    with_sudo 600M
    is_io_flusher "$view"
    write_with_and_without_swap
}

check_memory_pressure_through_udisks() {
    with_udisks 600M
    write_with_and_without_swap
}

# Suspends while the view is idle, while it is written to, and with the unit that locks. Any arguments go before `cryptfs`.
suspend_in_each_way() {
    local writer
    suspend_and_wake
    as ann has_letter Clear

    as ann bash -ec 'until [[ -e stop ]]; do dd if=/dev/zero of=Clear/load bs=1M count=20 conv=fsync status=none; done' &
    writer=$!
    eventually test -s "$view/load"
    # The kernel may freeze the daemon while the writer waits for it, and then gives up. Nothing may hang or fail.
    try_to_suspend
    systemctl reset-failed
    touch /home/ann/stop
    wait "$writer"

    systemctl enable cryptfs-lock-before-sleep
    trap 'systemctl disable cryptfs-lock-before-sleep' EXIT
    leave_unsynced /home/ann/Vault Clear ann
    as ann write_on busy --busy
    suspend_and_wake
    equal "$(state_at_sleep)" locked
    equal "$(systemctl --failed --plain --no-legend)" ''
    fails 'Required key not available' as ann "$@" cat Clear/papers/letter.txt
    as ann typing "$@" cryptfs unlock Clear
    cmp "$view/open" <(unsynced_data)
    was_refused_and_lost_nothing busy
}

check_suspend() {
    with_sudo
    suspend_in_each_way sudo
}

check_suspend_through_udisks() {
    with_udisks
    suspend_in_each_way
}
