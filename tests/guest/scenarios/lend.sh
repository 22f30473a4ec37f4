# shellcheck shell=dash disable=SC2154
# A process that started before the daemon is named once it lends its mappings.

spawn surfaceflinger guest-caller spin /tmp/lend-surfaceflinger
wait_until 'it to finish loading' grep -q spinning /tmp/surfaceflinger.log
surfaceflinger=$pid
spawn platform_app guest-caller spin /tmp/lend-platform_app
wait_until 'it to finish loading' grep -q spinning /tmp/platform_app.log
systemui=$pid
kill -STOP "$systemui"
configure access 'allow_package: "com.android.systemui"'
start_daemon

# expect_named_once_lent ACTOR PID
expect_named_once_lent() {
    touch "/tmp/lend-$1"
    kill -CONT "$2"
    wait_until "$1 to lend" grep -q lent "/tmp/$1.log"
    record "$2" 300
    expect_stacks 80 100 '^[^;]*;_start;.*guest_caller::spin[; ]'
    kill -KILL "$2"
}

step 'until it lends, its frames are unknown and the capture names the remedy'
record "$surfaceflinger" 100
expect_stacks 0 0 guest_caller
expect_text lend "$(profiler info "$CAPTURE")"

step 'a platform process lends'
expect_named_once_lent surfaceflinger "$surfaceflinger"

step 'an allowed app lends'
expect_named_once_lent platform_app "$systemui"
