# shellcheck shell=dash
# policy: sys-admin
# The integrator's opt-in gives per-thread events on stock policy, and no access to memory.

sed -i 's/^ *capabilities$/& SYS_ADMIN/' "$ETC/profilerd.rc"
start_daemon
expect_abilities true cpu_wide_events per_thread_events
expect_abilities false target_memory vendor_files
