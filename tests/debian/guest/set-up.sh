# shellcheck shell=bash disable=SC2154
# Runs before every other part. A failure here ends the run.

check_machine() {
    echo "$password" >"$passphrase_file"
    # A cheap hash keeps logins quick under emulation, as does the cheaper key exchange.
    perl -e 'print crypt($ARGV[0], q($6$rounds=1000$checks$))' "$password" >/etc/password-hash
    printf '%s\n' 'StrictHostKeyChecking no' 'UserKnownHostsFile /dev/null' 'LogLevel error' \
        'KexAlgorithms curve25519-sha256' >/etc/ssh/ssh_config.d/checks.conf
    hostname guest
    echo guest >/etc/hostname
    echo '127.0.0.1 localhost guest server' >/etc/hosts
    : >/etc/fstab
    # The kernel would otherwise store unsynced writes after 30 seconds, and hide a failure to store them.
    echo 'vm.dirty_writeback_centisecs = 0' >/etc/sysctl.d/checks.conf
    sysctl --quiet --load /etc/sysctl.d/checks.conf
}

install_package() {
    TYPED=$password SUDO_ASKPASS=/job/guest/askpass sudo --askpass apt-get install -qq -y /job/cryptfs.deb
}

check_install() {
    accounts ann
    usermod --append --groups sudo ann
    log_in ann
    as ann install_package
    contains "$(as ann cryptfs --version)" cryptfs
    equal "$(grep -rl pam_cryptfs /etc/pam.d)" ''
}
