# shellcheck shell=dash disable=SC2154
# Stock policy hides a running process's mappings, so only the checkpoint can carry them over.

start_daemon
spawn audioserver split 900
expect_named "$pid"

step 'a process is still named after a restart'
stop_daemon TERM
start_daemon
expect_named "$pid"

step 'and after a crash'
stop_daemon KILL
start_daemon
expect_named "$pid"

step 'but not without the checkpoint'
stop_daemon TERM
rm /dev/profilerd/*
start_daemon
record "$pid" 100
expect_stacks 0 0 burn_

step 'a session that a crash interrupts is recovered with its names, under the policy'
spawn audioserver split 900
begin_session -p "$pid" -f 199
wait_until 'some samples on the disk' sh -c "[ \$(stat -c %s /data/misc/profilerd/captures/$id.partial) -gt 20000 ]"
stop_daemon KILL
kill -KILL "$pid"
start_daemon
wait_until 'its recovery' grep -q "recovered the interrupted capture $id" /tmp/profilerd.log
as system_server profiler --binder cat "$id" >"$CAPTURE"
expect_info '.stop_reason == "interrupted"'
expect_stacks 90 100 '^split;_start;.*;main;work[; ]'
