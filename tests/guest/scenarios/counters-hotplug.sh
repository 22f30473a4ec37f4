# shellcheck shell=dash disable=SC2154,SC1091
# policy: counters
# qemu: -smp 2 -icount shift=0,sleep=on
# Counts and a loan outlive a CPU's absence, whether it leaves or only joins during the session.
. /guest/counters.sh

ROWS=/tmp/system_server.log

# Whether this many of the two CPUs were counted in the last whole interval.
is_counting_on() {
    [ "$(awk -F, '$6 == "cpu-cycles" { if ($2 == "") { last = cpus; cpus = 0 } else cpus++ } END { print last }' $ROWS)" = "$1" ]
}

set_cpu_1() {
    echo "$1" >/sys/devices/system/cpu/cpu1/online
    wait_until 'the session to notice' is_counting_on $(($1 + 1))
}

start_counting() {
    spawn system_server profiler --binder stat -a -e "$SIX_EVENTS" --per-core --interval 500 --csv --duration 600
    wait_until 'the first counts' is_counting_on "$1"
}

loop_on_cpu_1() {
    taskset 2 known_counts loop 100000000
}

# expect_loops NUMBER: QEMU adds in what the other CPU runs meanwhile, so the count may be a little high.
expect_loops() {
    local total
    expect_governors performance
    ask stop
    wait "$pid"
    total=$(grep '^,1,.*instructions:u' $ROWS)
    echo "  $total"
    expect_json "split(\",\") | .[8] == \"100.00\" and (.[6] | tonumber / 200000000 / $1 | . >= 1 and . < 1.15)" "\"$total\""
    expect_text 'Plan: borrowed' "$(cat $ROWS)"
    grep 'CPU 1 was offline' $ROWS || fail 'the gap was not reported'
    expect_governors mem_latency
    expect_held 8
}

add_lenders
start_holder 4
start_daemon

step 'a CPU leaves and returns: what it counted before and after adds up'
start_counting 2
loop_on_cpu_1
set_cpu_1 0
set_cpu_1 1
loop_on_cpu_1
expect_loops 2

step 'a CPU that was offline at the start joins the session and the loan'
echo 0 >/sys/devices/system/cpu/cpu1/online
expect_held 4
start_counting 1
set_cpu_1 1
loop_on_cpu_1
expect_loops 1
