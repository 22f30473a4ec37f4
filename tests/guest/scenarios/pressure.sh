# shellcheck shell=dash disable=SC2154
# Both ways of learning of pressure.

# expect_pressure_captured WAY COMMAND...: COMMAND reaches the daemon.
expect_pressure_captured() {
    local way=$1
    shift
    kill -CONT "$pid"
    wait_until 'a capture' "$@" cat 1
    kill -STOP "$pid"
    "$@" cat 1 >"$CAPTURE"
    expect_info '.trigger == "pressure" and .triggers[0].source == "psi"'
    expect_text "psi cpu some: $way" "$("$@" status)"
}

use_debug_build
configure triggers 'pressure { resource: "cpu" percent: 50 } rule { kind: "pressure" after_seconds: 0 }'
spawn audioserver split 900 6

step 'the shipped daemon polls'
start_daemon
expect_pressure_captured polling as system_server profiler --binder
stop_daemon TERM

step 'with CAP_SYS_RESOURCE, the kernel wakes it'
# A copy has no label that would take it into the daemon's domain.
cp "$(service_option profilerd.rc service | tail -n 1)" /tmp/profilerd
/tmp/profilerd --socket /tmp/socket --data-dir /tmp/data --config "$CONFIG" >/tmp/root.log 2>&1 &
expect_pressure_captured listening profiler --socket /tmp/socket
