# shellcheck shell=dash disable=SC2154
# policy: privileged
# The privileged tier reads /proc, vendor files and the kernel's symbols.

# shellcheck disable=SC1091
. /guest/gauges.sh
stand_in_for_drivers
use_debug_build
spawn audioserver /vendor/bin/split 900
wait_until 'it to finish loading' grep -q libc "/proc/$pid/maps"
start_daemon profilerd_privileged.rc
expect_abilities true cpu_wide_events per_thread_events proc_mappings target_memory kernel_symbols vendor_files

step 'a vendor program that started before the daemon is named'
record "$pid"
expect_known_split
kill -KILL "$pid"

step 'the timeline has the battery'
expect_gauge 'battery voltage' '. == 3.9'
expect_gauge 'battery current' '. == -412'

step 'kernel frames are named'
spawn audioserver split 900 brief
record "$pid" 300
expect_stacks 1 100 ';kernel_clone'

step 'what the daemon says of kernel symbols follows kptr_restrict'
echo 2 >/proc/sys/kernel/kptr_restrict
expect_abilities false kernel_symbols
expect_doctor_to_fail domain kptr_restrict
echo 1 >/proc/sys/kernel/kptr_restrict
expect_abilities true kernel_symbols

step "another user's process can be counted"
spawn audioserver split 900
expect_json '.events[0].count > 0' "$(as system_server profiler --binder stat -p "$pid" -e cycles --duration 1 --json)"
