# shellcheck shell=dash disable=SC2154
# qemu: -cpu max,pauth-impdef=on,pmu=off
# A CPU with no counters is sampled by the clock, and the capture says so.

start_daemon
expect_abilities false hardware_counters
spawn audioserver split 900
record "$pid"
expect_known_split
expect_info '.event == "cpu-clock"'

step 'cycles that are asked for by name are refused, and stat counts what there is'
expect_refusal 'no counter that can sample cpu-cycles' as system_server profiler --binder start -p "$pid" -e cycles
expect_refusal 'no counter that can count cpu-cycles' as system_server profiler --binder stat -a -e cycles
expect_json '.clusters == [] and all(.events[]; .kind == "software")' "$(as system_server profiler --binder events --json)"
expect_json '(.events | length) == 4 and .events[0].count > 0' "$(as system_server profiler --binder stat --duration 0.2 --json)"
