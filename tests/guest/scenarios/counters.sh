# shellcheck shell=dash disable=SC2154,SC1091
# policy: counters
# qemu: -smp 2 -icount shift=0,sleep=on
# A PMU of 7 counters, 4 of them held.
. /guest/counters.sh

# count_system OPTION...: sets $counts.
count_system() {
    counts=$(ask stat -a --duration 1 --json "$@")
    show_counts "$counts"
}

# expect_loop ERROR OPTION...: with the embedded service, as root.
expect_loop() {
    local error=$1
    shift
    counts=$(profiler stat --json -e instructions:u "$@" -- known_counts loop 100000000)
    echo "$counts" | jq -r '"  \(.plan): \(.events[0] | "\(.count), ran \(.running_percent)%")"'
    expect_json ".events[0] | .name == \"instructions:u\" and (.count / 200000000 - 1 | fabs) < $error" "$counts"
}

add_lenders
start_holder 4
start_daemon

step 'events shows 3 free counters, and only the Arm events that this core has'
events=$(ask events --json)
expect_json '.clusters == [{pmu: "armv8_pmuv3", cpus: [0, 1], total: 7, held: 4, in_use: 0, free: 3}]' "$events"
expect_json '(.lenders | length) == 2 and ([.events[].name] | index("inst_retired") and (index("l1d_cache") | not))' "$events"
expect_refusal 'no core of this device implements' ask stat -a -e raw-l1d-cache

step 'three events fit, and nothing is borrowed'
count_system -e cycles,instructions,r24
expect_json '.plan == "fits" and .lenders == [] and all(.events[]; .running_percent == 100)' "$counts"

step 'six take turns under never, with each ratio in one group'
count_system -e "$SIX_EVENTS" --borrow-counters never
expect_json '.plan == "multiplexed" and .lenders == [] and all(.events[]; .running_percent | . > 5 and . < 95)' "$counts"
expect_json '(.events[0].running_percent - .events[1].running_percent | fabs) < 0.1' "$counts"
expect_refusal 'could never run.* 3 of 7 are free' ask stat -a --group "$SIX_EVENTS" --borrow-counters never

step 'and run all the time under auto; then the holder has its counters back'
count_system -e "$SIX_EVENTS"
expect_json '.plan == "borrowed" and (.lenders | length) == 2 and all(.events[]; .running_percent == 100)' "$counts"
expect_governors mem_latency
expect_held 8

step 'a known loop of 200 million instructions is counted within 1%'
expect_loop 0.01
expect_loop 0.01 --per-core

step 'and within 3% when it is scaled up from a part of the time'
expect_loop 0.03 --per-thread -e cycles,instructions,cycles:u,stall_backend
expect_json '.events[0].running_percent < 95' "$counts"

step 'two events are sampled at once, each at its period'
profiler record -e '{cycles,instructions}:u' -c 10000000 --call-graph fp -o "$CAPTURE" -- known_counts loop 100000000
for event in cpu-cycles:u instructions:u; do
    # There are 20 periods, each longer than a tick. QEMU's timer for an overflow fires one count early
    # and is not set again, so the interrupt may wait for the kernel's next tick.
    samples=$(profiler report "$CAPTURE" --event $event --json | jq .samples)
    expect_json '. >= 19 and . <= 21' "$samples"
    weight=$(profiler export --format folded "$CAPTURE" --event $event | awk '{ sum += $NF / 10000000 } END { print sum }')
    expect_json ". == $samples" "$weight"
done

step 'a tracepoint is listed, counted and sampled'
mount -t tracefs tracefs /sys/kernel/tracing
expect_text '^sched:sched_process_fork ' "$(profiler events process_fork)"
forks='for i in 1 2 3; do true & done; wait'
expect_json '.events[0].count == 3' "$(profiler stat -e sched:sched_process_fork --json -- sh -c "$forks")"
profiler record -e sched:sched_process_fork -o "$CAPTURE" -- sh -c "$forks"
expect_info '.samples == 3'
umount /sys/kernel/tracing

step 'a recording borrows too, and a second session that needs the loan keeps it'
spawn audioserver sleep 900
first=$(ask start -p "$pid" -e cycles,instructions,cycles:u,instructions:u -f 10 --duration 300)
second=$(ask start -p "$pid" -e "$SIX_EVENTS" -f 10 --duration 300 --borrow-counters never)
expect_text 'took turns' "$(ask stop "$second" 2>&1)"
second=$(ask start -p "$pid" -e stall_backend,stall_frontend -f 10 --duration 300)
expect_json '.clusters[0] | .held == 0 and .in_use == 6 and .free == 1' "$(ask events --json)"
ask stop "$first"
expect_governors performance
ask stop "$second"
expect_governors mem_latency
ask cat "$first" >"$CAPTURE"
expect_info '.counters | .plan == "borrowed" and .loan.freed == 4 and .loan.free_before == 3'
expect_held 8

step 'the stock tier cannot count one process, and says what can'
expect_refusal 'count the whole system with -a' ask stat -p "$pid" -e instructions

step "after a kill, the rc file's action returns the loan"
ask start -p "$pid" -f 10 --duration 300 --use-devfreq-counters
stop_daemon KILL
expect_governors performance
# shellcheck disable=SC2046
set -- $(grep -A 1 '^on property:init.svc.profilerd=stopped' "$ETC/profilerd.rc" | tail -n 1)
/bin/setpriv --reuid "$3" --regid "$4" --clear-groups "$6" "$7" --data-dir /data/misc/profilerd </dev/null >>/tmp/profilerd.log 2>&1
expect_governors mem_latency
expect_held 8

step 'with all 7 held by a driver that lends none, nothing passes for a count'
kill "$holder"
echo mem_latency >/tmp/deaf
GOVERNORS=/tmp/deaf start_holder 7
start_daemon
count_system -e cycles,cpu-clock
expect_json '.events[0].count == null and .events[1].count > 0 and (.plan_reason | test("freed none"))' "$counts"
expect_governors mem_latency
expect_refusal 'could never run' ask start -p "$pid" -e cycles --borrow-counters never
ask start -p "$pid" -f 10
expect_json '.sessions[0].event == "cpu-clock"' "$(ask status --json)"
