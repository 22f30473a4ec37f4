# shellcheck shell=dash disable=SC2154
# The stock tier polls what its policy opens, and leaves the rest out with no denial.

# shellcheck disable=SC1091
. /guest/gauges.sh
stand_in_for_drivers
start_daemon
spawn audioserver split 900
begin_session -p "$pid" -f 100
as system_server profiler --binder mark 'first frame' -p "$pid"
wait_until 'some samples' status '.sessions[0].samples > 200'
end_session
profiler info "$CAPTURE" | sed -n '/^timeline/,/^sampled/p'

step "the kernel's gauges"
expect_info 'any(.timeline.gauges[] | select(.group == "cpu_load").values[] | numbers; . > 90)'
expect_gauge 'memory available' '. > 100 and . < 1024'
expect_gauge 'cpu some stalled' '. >= 0'
expect_gauge 'memory all stalled' '. >= 0'

step "the drivers' nodes that policy opens, and no others"
expect_gauge 'gpu frequency' '. == 585'
expect_gauge 'skin temperature' '. == 41.5'
expect_info '[.timeline.gauges[] | select(.unit == "V" or .unit == "mA").name] == ["labelled voltage"]'

step 'a marker, from a one-way call'
expect_info "[.timeline.markers[] | [.name, .pid, .uid]] == [[\"first frame\", $pid, 1000]]"

step 'top names the hottest function, and leaves no capture'
frame=$(as system_server profiler --binder top -p "$pid" -I 3000 -n 1 --json)
expect_json 'any(.rows[]; .symbol == "burn_60")' "$frame"
wait_until 'its session to end' status '.sessions == [] and .capture_count == 1'
