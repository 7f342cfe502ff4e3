# shellcheck shell=bash
# Runs after every other part, and reads the journal of all boots.

check_journal() {
    local faults='panicked at|ordering cycle|Stopping timed out|stop-sigterm. timed out|BUG:|WARNING: CPU|blocked for more than'
    journalctl --quiet --output short-monotonic >/run/journal
    grep -q 'Startup finished' /run/journal
    equal "$(grep -E "$faults" /run/journal)" ''
}
