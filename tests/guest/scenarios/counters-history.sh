# shellcheck shell=dash disable=SC2154,SC1091
# policy: counters
# qemu: -smp 2 -icount shift=0,sleep=on
# History uses a spare counter, and gives way to a request before anything is borrowed.
. /guest/counters.sh

history_uses() {
    status ".system_history | test(\"$1\")" >/dev/null
}

# expect_fit EVENTS: history takes a moment to let go.
expect_fit() {
    counts=$(ask stat -a --duration 2 --json -e "$1")
    show_counts "$counts"
    expect_json '.plan == "fits" and .lenders == [] and all(.events[]; .running_percent > 98)' "$counts"
}

cat >"$CONFIG" <<'CONFIG'
access { build_type: "userdebug" }
store { keep_free_mb: 16 }
history { system_wide: true }
CONFIG
add_lenders
start_holder 4
start_daemon
wait_until 'history to take a counter' history_uses cycles
expect_json '.clusters[0] | .held == 4 and .in_use == 1 and .free == 2' "$(ask events --json)"

step 'two events fit beside history'
expect_fit cycles,instructions
history_uses cycles || fail 'history gave way for nothing'

step 'three take its counter, and it goes on with the timer'
expect_fit cycles,instructions,stall_backend
history_uses cpu-clock || fail 'history did not give way'

step 'the default event takes the last counter from history too'
stop_daemon TERM
kill "$holder"
start_holder 6
start_daemon
wait_until 'history to take a counter' history_uses cycles
ask start -a -f 10 --call-graph none --duration 300
expect_json '.sessions[0].event == "cpu-cycles"' "$(ask status --json)"
wait_until 'history to give way' history_uses cpu-clock
