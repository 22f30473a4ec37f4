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
