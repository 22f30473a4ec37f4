# shellcheck shell=dash
# A device whose kernel holds counters. The guest has no devfreq, so a tmpfs stands in for its class.

DEVFREQ=/sys/class/devfreq
GOVERNORS="$DEVFREQ/soc:qcom,cpu0-cpu-ddr-lat/governor $DEVFREQ/soc:qcom,cpu4-cpu-ddr-lat/governor"
# shellcheck disable=SC2034
SIX_EVENTS=cycles,instructions,stalled-cycles-frontend,stall_backend,cycles:u,instructions:u

add_lenders() {
    local node command a b c
    mount -t tmpfs -o context=u:object_r:sysfs_counter_lender:s0 tmpfs /sys/class
    for node in $GOVERNORS $DEVFREQ/gpu/governor; do
        mkdir -p "${node%/*}"
        echo mem_latency >"$node"
    done
    echo simple_ondemand >$DEVFREQ/gpu/governor
    grep "^ .*$DEVFREQ" "$ETC/counters-example.rc" | while read -r command a b c; do
        if [ "$command" = chown ]; then chown "$a:$b" "$c"; else chmod "$a" "$b"; fi
    done
}

# start_holder COUNTERS: sets $holder.
start_holder() {
    # shellcheck disable=SC2086
    memlat "$1" $GOVERNORS >/tmp/memlat.log &
    # shellcheck disable=SC2034
    holder=$!
    expect_held $((2 * $1))
}

# expect_held COUNTERS: over all CPUs.
expect_held() {
    wait_until "the holder to have $1 counters" sh -c "[ \$(tail -n 1 /tmp/memlat.log) = $1 ]"
}

expect_governors() {
    # shellcheck disable=SC2086
    expect_text "^$1 $1 simple_ondemand \$" "$(cat $GOVERNORS $DEVFREQ/gpu/governor | tr '\n' ' ')"
}

ask() {
    as system_server profiler --binder "$@"
}

# show_counts JSON
show_counts() {
    echo "$1" | jq -r '"  \(.plan): \([.events[] | "\(.name) \(.running_percent)%"] | join(", "))"'
}
