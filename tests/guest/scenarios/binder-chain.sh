# shellcheck shell=dash disable=SC2154
# qemu: -icount shift=1
# Under the stock tier, a stall in a real binder call finds itself and ends at the server's function.

use_debug_build
configure triggers 'rule { kind: "stall" after_seconds: 0 }'
copy_tracepoints
start_daemon
spawn system_server guest-caller serve-slowly
wait_until 'the server' grep -q ready /tmp/system_server.log
become platform_app guest-caller call-slowly /tmp/go </dev/null >/tmp/client.log 2>&1 &
client=$!
wait_until 'the client' grep -q ready /tmp/client.log
as system_server profiler --binder watch -p "$client"
expect_json '.tracepoints == "on" and .watches[0].state == "watching"' "$(status .)"
sleep 3

step 'the chain crosses the call'
touch /tmp/go
wait_until 'the capture' status 'any(.recent_endings[]; .trigger == "stall")'
kill -KILL "$client"
expect_json '.recent_endings[0].root.function == "guest_caller::slow::decode_all"' "$(status .)"
as system_server profiler --binder cat "$(status '.recent_endings[0].id')" >"$CAPTURE"
profiler explain "$CAPTURE"
expect_json ".captures[0] | .wait == \"binder\" and .function == \"guest_caller::slow::fetch_settings\"
    and .root.pid == $pid and .root.kind == \"running\"" "$(profiler explain "$CAPTURE" --json)"
