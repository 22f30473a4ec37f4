# shellcheck shell=dash disable=SC2154
# On a user build, the system's uploader gets each automatic capture once, whichever side is killed.

configure triggers 'rule { kind: "jank" cooldown_seconds: 0 after_seconds: 0 }'
configure triggers 'rule { kind: "anr" after_seconds: 60 }'
start_daemon
spawn untrusted_app /data/app/com.example.game/split 900
app=$pid
taken=/tmp/taken
: >$taken
chmod 666 $taken

report() {
    as system_server profiler --binder trigger -p "$app" --kind "$@"
}

has_taken() {
    [ "$(cut -d ' ' -f 2,3 $taken | xargs)" = "$1" ]
}

step 'shell may not listen'
expect_refusal 'uid 2000 may not listen' as shell guest-caller listen $taken

step 'it hears of a capture, and of one that a killed daemon leaves'
spawn system_server guest-caller listen $taken
uploader=$pid
report jank
wait_until 'the first capture' has_taken '1 jank'
report anr
wait_until 'its early copy' test -s /data/misc/profilerd/captures/2.early.journal
stop_daemon KILL
start_daemon
wait_until 'the recovered capture' has_taken '1 jank 2 anr'

step 'after its own restart it catches up'
kill -KILL "$uploader"
report jank
wait_until 'the third capture' status '.capture_count == 3'
kill -KILL "$app"
spawn system_server guest-caller listen $taken
wait_until 'the third capture to be taken' has_taken '1 jank 2 anr 3 jank'
expect_json '.[0].app_version_code == 1' "$(as system_server profiler --binder list --json)"

step 'shell gets neither a capture nor a summary'
expect_json '. == []' "$(as shell profiler --binder list --json)"
expect_refusal 'no session or capture 3' as shell profiler --binder summary 3
