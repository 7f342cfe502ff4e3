# shellcheck shell=bash
# What the scripts share. Source it; it does not change the working folder.

project=$(cd -- "$(dirname -- "${BASH_SOURCE[0]}")/.." && pwd)

# A shell that was open while rustup ran lacks the first; ordinary users lack the others.
PATH=$PATH:${CARGO_HOME:-${HOME:-}/.cargo}/bin:/usr/sbin:/sbin

die() {
    echo "${0##*/}: $*" >&2
    exit 1
}

is_root() {
    [[ $(id -u) == 0 ]]
}

as_root() {
    if is_root; then "$@"; else sudo -- "$@"; fi
}

# Each argument is PACKAGE:PROOF, where PROOF is a command or an absolute path that the Debian
# package provides. The path may hold a wildcard. Whatever is already there, from any source, is
# left alone.
ensure_packages() {
    local pair proof missing=()
    for pair in "$@"; do
        proof=${pair#*:}
        if [[ $proof == /* ]]; then
            compgen -G "$proof" >/dev/null && continue
        else
            command -v "$proof" >/dev/null && continue
        fi
        missing+=("${pair%%:*}")
    done
    ((${#missing[@]})) || return 0

    command -v apt-get >/dev/null ||
        die "install what Debian calls ${missing[*]}, then run this again"
    is_root || command -v sudo >/dev/null ||
        die "run 'apt-get install ${missing[*]}' as root, then run this again"
    echo "Installing ${missing[*]}" >&2
    # One unreachable source must not stop an install that the others can serve.
    as_root apt-get update -qq </dev/null >&2 || true
    # Standard input may hold the caller's passphrase.
    as_root env DEBIAN_FRONTEND=noninteractive \
        apt-get install -qq -y --no-install-recommends "${missing[@]}" </dev/null >&2
}

# Unpacks Debian packages into the folder $1 without installing them, unless it exists. The packages stay in it too.
unpack_packages() {
    local folder=$1 work package
    shift
    [[ -e $folder ]] && return
    echo "Unpacking $*" >&2
    mkdir -p -- "${folder%/*}"
    work=$(mktemp -d -- "$folder.XXXXXX")
    (
        cd -- "$work" || exit
        # The lists of packages may be missing or stale.
        apt-get download -qq "$@" 2>/dev/null || {
            as_root apt-get update -qq || true
            apt-get download -qq "$@"
        }
    ) </dev/null >&2
    for package in "$work"/*.deb; do
        dpkg-deb -x "$package" "$work/files"
        mv -- "$package" "$work/files"
    done
    # Only a whole folder gets the name.
    mv -- "$work/files" "$folder"
    rm -r -- "$work"
}

# Debian's Python lacks part of its venv module.
ensure_venv_support() {
    python3 -c 'import ensurepip' 2>/dev/null || ensure_packages 'python3-venv:/usr/lib/python3*/ensurepip'
}

# Makes the folder $1 a Python environment with exactly the packages that the file $2 pins.
ensure_venv() {
    cmp -s -- "$2" "$1/requirements.txt" && [[ -x $1/bin/python ]] && return
    ensure_venv_support
    python3 -m venv --clear "$1"
    "$1/bin/python" -m pip install --quiet --disable-pip-version-check --no-compile --no-deps -r "$2" </dev/null >&2
    # Only a whole environment gets this.
    cp -- "$2" "$1/requirements.txt"
}

# What building and mounting need. The aegis crate compiles C, and Rust links through cc.
ensure_build_tools() {
    command -v cargo >/dev/null || die "Rust is not installed; see https://rustup.rs"
    ensure_packages gcc:cc libc6-dev:/usr/include/stdio.h fuse3:fusermount3
}

in_project() {
    (cd -- "$project" && "$@")
}

# Cargo's settings can put it anywhere.
target_folder() {
    in_project cargo metadata --format-version 1 --no-deps |
        sed -n 's/.*"target_directory":"\([^"]*\)".*/\1/p'
}

# Builds the release binary and prints its path.
release_binary() {
    in_project cargo build --locked --release -p cryptfs </dev/null >&2 &&
        echo "$(target_folder)/release/cryptfs"
}

# What building the browser reader needs. `cargo install` and the quickstart need none of it.
ensure_reader_tools() {
    ensure_packages jq:jq nodejs:node npm:npm
    [[ -d $(rustc --print target-libdir --target wasm32-wasip1) ]] || rustup target add wasm32-wasip1 >&2
    cmp -s -- "$project"/reader/{,node_modules/}package-lock.json && return
    npm --prefix "$project/reader" ci --ignore-scripts --no-audit --no-fund </dev/null >&2
    # Only a whole installation gets this.
    cp -- "$project"/reader/{,node_modules/}package-lock.json
}

# Runs the program $1 in reader/ with the further arguments. Debian's Node.js does not read TypeScript.
run_typescript() (
    cd -- "$project/reader" || exit
    bundle=node_modules/.cache/$BASHPID.mjs
    trap 'rm -f -- "$bundle"' EXIT
    node_modules/.bin/esbuild "$1" --bundle --platform=node --format=esm --packages=external --log-level=warning \
        --outfile="$bundle" && node "$bundle" "${@:2}"
)

# Builds the test program $1, and prints its path. Further arguments go to `cargo test`. Needs jq.
test_program() {
    in_project cargo test --locked --test "$@" --no-run --message-format json-render-diagnostics |
        jq -ser --arg name "$1" 'map(select(.target.name == $name).executable) | last'
}

# Builds one of the command's test programs as a release, and prints its path. Needs jq.
release_tests() {
    test_program "$1" --release -p cryptfs
}

# The servers and clients that tests start on loopback. None of these packages starts a service.
network_packages=(glusterfs-client:glusterfs glusterfs-common:glusterfsd iproute2:ip
    'openssh-sftp-server:/usr/lib*/*ssh/sftp-server' sshfs:sshfs)

# shellcheck disable=SC2034
reader_test_packages=(chromium:chromium gocryptfs:gocryptfs openssh-client:ssh-keygen python3:python3 unzip:unzip)

# Debian 12's kernels, which tests boot in a guest.
# shellcheck disable=SC2034
stock_kernels=(6.1 6.12)
guest_packages=(dosfstools:mkfs.vfat e2fsprogs:mkfs.ext4 kmod:depmod qemu-system-x86:qemu-system-x86_64)

has_stock_kernels() {
    grep -qsx VERSION_CODENAME=bookworm /etc/os-release && [[ $(uname -m) == x86_64 ]]
}

kernel_folder() {
    echo "$(target_folder)/suites/linux-$1"
}

# Unpacks the latest point release of the stock kernel $1, with a BusyBox to start it, unless one is there.
ensure_kernel() {
    local folder metapackage=linux-image-$1-amd64 package
    folder=$(kernel_folder "$1")
    [[ -e $folder ]] && return
    has_stock_kernels || die "the stock kernels come from apt, so this needs Debian 12 on x86-64"
    [[ $1 == 6.1 ]] && metapackage=linux-image-amd64
    # The package's name changes with each point release, and Debian drops the old ones.
    as_root apt-get update -qq </dev/null >&2 || true
    package=$(LC_ALL=C apt-cache depends "$metapackage" | sed -n 's/^ *Depends: \(linux-image-.*\)/\1/p')
    [[ $package == linux-image-$1.* ]] || die "apt has no Linux $1; add bookworm-security to its sources"
    unpack_packages "$folder.new" "$package" busybox-static
    # The guest has no use for the drivers of real hardware, which are most of the package.
    find "$folder.new"/lib/modules/*/kernel/drivers -mindepth 1 -maxdepth 1 ! -name block ! -name virtio -exec rm -r {} +
    depmod --basedir "$folder.new" "${package#linux-image-}"
    mv -T -- "$folder.new" "$folder"
}

ensure_test_packages() {
    local for_keyring=() for_pam_mount=() for_guests=()
    if command -v apt-get >/dev/null; then
        for_keyring=('libgck-1-0:/usr/lib/*/libgck-1.so.0' 'libgcr-base-3-1:/usr/lib/*/libgcr-base-3.so.1')
        for_pam_mount=('libcryptsetup12:/usr/lib/*/libcryptsetup.so.12' 'libhx32:/usr/lib/*/libHX.so.32'
            'libxml2:/usr/lib/*/libxml2.so.*')
    fi
    if has_stock_kernels; then
        for_guests=("${guest_packages[@]}")
    fi
    ensure_packages acl:setfacl binutils:strip bsdutils:script btrfs-progs:mkfs.btrfs dbus-bin:dbus-send \
        dbus-daemon:dbus-daemon dpkg-dev:dpkg-shlibdeps e2fsprogs:mkfs.ext4 libsecret-tools:secret-tool \
        exfat-fuse:mount.exfat-fuse exfatprogs:mkfs.exfat git:git gocryptfs:gocryptfs jq:jq \
        libacl1-dev:/usr/include/sys/acl.h libpam0g-dev:/usr/include/security/pam_modules.h make:make mount:mount \
        openssh-client:ssh-keygen openssl:openssl pamtester:pamtester python3:python3 rclone:rclone rsync:rsync \
        sqlite3:sqlite3 strace:strace syncthing:syncthing systemd:systemd-analyze util-linux:unshare util-linux-extra:fincore \
        "${network_packages[@]}" "${for_keyring[@]}" "${for_pam_mount[@]}" "${for_guests[@]}"
    ensure_venv_support
}

# Installs an outside suite where the tests look for it. Cargo does nothing once that version is there.
install_suite() {
    local suites
    suites=$(target_folder)/suites
    PATH=$PATH:$suites/bin cargo install --locked --debug --root "$suites" --config profile.dev.debug=false "$@"
}

install_fsx() {
    install_suite --config profile.dev.package.fsx.opt-level=1 fsx@0.3.2
}

# Builds all that the tests run. Arguments go to `cargo test`.
build_tests() {
    local installing fetching
    { install_fsx && install_suite pjdfstest@0.2.2; } &
    installing=$!
    ensure_venv "$(target_folder)/suites/rescue" "$project/rescue/requirements.txt" &
    fetching=$!
    # Installing pam_mount would add it to the machine's logins, so only its libraries are installed.
    if command -v apt-get >/dev/null; then
        unpack_packages "$(target_folder)/suites/pam_mount" libpam-mount libpam-mount-bin
        # This one brings a desktop's session services along.
        unpack_packages "$(target_folder)/suites/gnome-keyring" gnome-keyring
        # These would index the machine every night.
        unpack_packages "$(target_folder)/suites/locate" plocate liburing2 locate
    fi
    in_project cargo test --locked --workspace --no-run "$@"
    # Tests run the examples, which Cargo leaves out once an argument names a target.
    in_project cargo build --locked --workspace --examples
    wait "$installing"
    wait "$fetching"
}
