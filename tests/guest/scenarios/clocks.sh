# shellcheck shell=dash disable=SC2154
# qemu: -smp 2
# A session, history and the budgets go through a suspend and two steps of the wall clock.

ask() {
    as system_server profiler --binder "$@"
}

# run_on_cpu_1 NAME
run_on_cpu_1() {
    cp -a /system/bin/split "/system/bin/$1"
    taskset -p 2 $$ >/dev/null
    spawn audioserver "$1" 900
    taskset -p 3 $$ >/dev/null
    wait_until "$1 to have run" has_run_until "$pid" 50
    kill -STOP "$pid"
}

# expect_wall_clock FILTER SECONDS: in the capture's reading that the filter picks, the wall clock is
# this far ahead of the monotonic one.
expect_wall_clock() {
    expect_info "$1 | (.realtime_ns - .monotonic_ns) / 1e9 - $2 | fabs < 5"
}

monotonic() {
    awk '/^now at/ { print int($3 / 1e9); exit }' /proc/timer_list
}

cat >"$CONFIG" <<'CONFIG'
access { build_type: "userdebug" }
limits { cpu_percent { default: 100 ceiling: 100 } }
store { keep_free_mb: 16 }
history { system_wide: true seconds: 300 }
triggers {
  rule { kind: "jank" after_seconds: 0 cooldown_seconds: 0 per_hour: 1 }
  rule { kind: "anr" before_seconds: 300 after_seconds: 0 }
}
CONFIG
start_daemon
ask trigger --kind jank
begin_session -a -f 199 --call-graph fp
run_on_cpu_1 before
first=$(($(date +%s) - $(monotonic)))

step 'a step forward gives back no budget, and ends no session'
date -s "@$(($(date +%s) + 2 * 86400))" >/dev/null
expect_text hourly_budget "$(ask trigger --kind jank 2>&1)"
expect_json '.sessions | length == 1' "$(status .)"

step 'a step back does not lengthen one'
short=$(ask start -a -f 10 --call-graph none --duration 2)
date -s "@$(($(date +%s) - 86400))" >/dev/null
wait_until 'its end' status "any(.recent_endings[]; .id == $short and .stop_reason == \"duration\")"

step 'after a suspend, the session and history both sample the CPU that was taken down'
# This machine type has no deep sleep. A trial hibernation takes the same steps in the kernel.
echo core >/sys/power/pm_test
echo disk >/sys/power/state
run_on_cpu_1 after
last=$(($(date +%s) - $(monotonic)))
end_session
automatic=$(ask trigger --kind anr)
for id in "$id" "$automatic"; do
    wait_until "capture $id" ask cat "$id"
    ask cat "$id" >"$CAPTURE"
    expect_stacks 1 100 '^before;.*burn_60'
    expect_stacks 1 100 '^after;.*burn_60'
    expect_info 'any(.gaps[]; .cause == "cpu_offline" and .cpu == 1)'
    expect_wall_clock .start "$first"
    expect_wall_clock '.clock_changes[-1]' "$last"
    expect_info '.clock_changes | length >= 2'
done
