# shellcheck shell=bash
# An ordinary user unpacks, builds and commits a source tree in a view, and finds it all there after a power-off.

# The kernel's headers, and a program of several files that is compiled against them.
make_tarball() {
    local number
    mkdir -p /srv/project/include
    cp -r /usr/include/linux /srv/project/include/
    cd /srv/project || return
    for number in 1 2 3 4; do
        printf '#include <linux/magic.h>\nint part%s(void) { return EXT4_SUPER_MAGIC; }\n' "$number" >"part$number.c"
    done
    cat >main.c <<'C'
#include <stdio.h>
int part1(void), part2(void), part3(void), part4(void);
int main(void) { printf("%x\n", part1() & part2() & part3() & part4()); }
C
    printf '%s\n' 'CPPFLAGS = -Iinclude' 'main: main.o parts.a' 'parts.a: part1.o part2.o part3.o part4.o' \
        $'\tar rcs $@ $^' >Makefile
    ln -s main.c link.c
    tar -C /srv -czf /srv/project.tar.gz project
}

# Every entry's name, kind, mode, size, mtime and contents.
describe() {
    find Clear -mindepth 1 -printf '%p %y %m %T@ %l\n' | sort
    find Clear -type f -exec cksum {} + | sort
}

work() {
    typing cryptfs mount --init Vault Clear >/dev/null
    tar -C Clear -xzf /srv/project.tar.gz
    make -sC Clear/project -j 2
    git -C Clear/project init -q
    git -C Clear/project add .
    git -C Clear/project -c user.name=Ann -c user.email=ann@example.org commit -qm 'Add the project'
    describe >described
}

check_work() {
    accounts ann
    make_tarball
    log_in ann
    as ann work
    is_mounted /home/ann/Clear
    power_off_next
}

find_it_all() {
    equal "$(ls -A Clear)" ''
    equal "$(find Vault -name main.c; grep -rl EXT4_SUPER_MAGIC Vault)" ''
    typing cryptfs check Vault
    typing cryptfs mount Vault Clear
    describe | diff described -
    diff -r /srv/project/include Clear/project/include
    git -C Clear/project fsck --strict
    equal "$(git -C Clear/project log --format=%s)" 'Add the project'
    equal "$(git -C Clear/project status --porcelain)" ''
    make -qC Clear/project
    equal "$(Clear/project/main)" ef53
    cryptfs unmount Clear
}

check_after_power_off() {
    log_in ann
    as ann find_it_all
}
