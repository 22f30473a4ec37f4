# shellcheck shell=dash disable=SC2154
# With store.dropbox, system_server's DropBox is handed the captures that shell may read.

spawn system_server guest-caller dropbox /tmp
wait_until DropBox grep -q ready /tmp/system_server.log
configure store 'dropbox: true'
start_daemon
spawn untrusted_app /data/app/com.example.game/split 900

as system_server guest-caller record "$pid" 1 "$CAPTURE"
as shell guest-caller record "$pid" 1 "$CAPTURE.shell"
wait_until "DropBox to have shell's capture" cmp /tmp/profilerd "$CAPTURE.shell"
wait_until 'DropBox to say so' grep -q stored /tmp/system_server.log
[ "$(grep -c stored /tmp/system_server.log)" = 1 ] || fail "DropBox was given the system's capture"

step 'a capture that is recovered goes there too'
id=$(as shell profiler --binder start -p "$pid" --duration 600)
wait_until 'samples on the disk' test -s "/data/misc/profilerd/captures/$id.partial"
stop_daemon KILL
start_daemon
wait_until 'DropBox to have it' cmp /tmp/profilerd "/data/misc/profilerd/captures/$id.perf.data"
