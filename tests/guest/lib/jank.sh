# shellcheck shell=dash
# An app that stalls when told, under the shipped history settings.

# Sets $pid.
start_daemon_and_watch_janky() {
    use_debug_build
    cat /guest/shipped_history >>"$CONFIG"
    configure triggers 'rule { kind: "jank" before_seconds: 20 }'
    configure triggers 'pressure { resource: "cpu" full: true percent: 99 window_ms: 10000 }'
    configure access 'allow_package: "com.android.systemui"'
    start_daemon "$@"
    mkfifo /tmp/orders
    become platform_app /data/app/com.example.game/janky 0<>/tmp/orders >/tmp/janky.log 2>&1 &
    pid=$!
    order_stall none 0
    as system_server profiler --binder watch -p "$pid"
    wait_until 'a second of ordinary frames' has_run_until "$pid" $(($(cpu_ticks "$pid") + 25))
}

# order_stall KIND MILLISECONDS
order_stall() {
    echo "$1 $2" >/tmp/orders
    wait_until "the $1 stall to end" grep -q "^$1 " /tmp/janky.log
}

# expect_jank_explained ACTOR: its one-way report gives a capture that blames decode_bitmap.
expect_jank_explained() {
    order_stall compute 800
    as "$1" guest-caller report "$pid" 800 /tmp/janky.log
    wait_until 'the capture' status 'any(.recent_endings[]; .trigger == "jank")'
    kill -KILL "$pid"
    id=$(status '.recent_endings[0].id')
    as system_server profiler --binder cat "$id" >"$CAPTURE"
    profiler explain "$CAPTURE" | head -n 3
    expect_json '.captures[0] | .kind == "running" and .function == "decode_bitmap"' \
        "$(profiler explain "$CAPTURE" --json)"
}
