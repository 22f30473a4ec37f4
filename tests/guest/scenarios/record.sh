# shellcheck shell=dash disable=SC2154
# The main job under the stock tier: system_server profiles a process of another uid.

step 'the daemon runs as its rc file says'
start_daemon
expect_text '^u:r:profilerd:s0$' "$(tr -d '\0' <"/proc/$daemon/attr/current")"
credentials=$(cat "/proc/$daemon/status")
expect_text '^Uid:(.7640){4}$' "$credentials"
expect_text '^CapPrm:.0+$' "$credentials"
expect_text '^CapBnd:.0+$' "$credentials"
expect_abilities true cpu_wide_events hardware_counters kernel_frames
expect_abilities false per_thread_events proc_mappings target_memory kernel_symbols vendor_files

step 'a platform process gives the known split, on cycles'
spawn audioserver split 900
record "$pid"
expect_known_split
expect_info '.event == "cpu-cycles" and .stop_reason == "duration"'
kill -KILL "$pid"

step 'a profileable app is named, behind its categories'
spawn untrusted_app /data/app/com.example.game/split 900
expect_named "$pid"
