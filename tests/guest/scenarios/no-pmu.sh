# shellcheck shell=dash disable=SC2154
# qemu: -cpu max,pauth-impdef=on,pmu=off
# A CPU with no counters is sampled by the clock, and the capture says so.

start_daemon
expect_abilities false hardware_counters
spawn audioserver split 900
record "$pid"
expect_known_split
expect_info '.event == "cpu-clock"'
