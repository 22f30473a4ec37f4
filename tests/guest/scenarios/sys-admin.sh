# shellcheck shell=dash
# policy: sys-admin
# qemu: -smp 2
# The integrator's opt-in gives per-thread events on stock policy, and no access to memory.

sed -i 's/^ *capabilities$/& SYS_ADMIN/' "$ETC/profilerd.rc"
start_daemon
expect_abilities true cpu_wide_events per_thread_events
expect_abilities false target_memory vendor_files

step 'it counts calls exactly, with their callers, and not on a user build'
count_calls() { as system_server profiler --binder start -a -f 10 --duration 600 --calls fib,leaf --calls-in /system/bin/callers; }
expect_refusal 'user build' count_calls
stop_daemon TERM
use_debug_build
start_daemon
# shellcheck disable=SC2034
id=$(count_calls)
# On this kernel, a thread changes CPU in mid-trap in about one run of two.
for _ in $(seq 8); do as audioserver callers 2; done
end_session
expect_info '[.calls[] | { (.symbol): .count }] | add == { fib: (8 * 3946), leaf: 16000 }'
expect_text ';left;leaf 4800$' "$(profiler export --format folded -e calls "$CAPTURE")"
