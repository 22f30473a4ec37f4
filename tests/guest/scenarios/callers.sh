# shellcheck shell=dash disable=SC2154
# Who reaches the daemon over kernel binder, and what each caller may take away.

start_daemon
spawn audioserver split 900
platform_process=$pid
record "$platform_process" 1
private=$id

step 'an app cannot find the service'
expect_refusal 'cannot find' as untrusted_app guest-caller record "$platform_process" 1 "$CAPTURE"
expect_text 'denied \{ find \} for name=profiler scontext=u:r:untrusted_app' "$(cat /tmp/servicemanager.log)"

step 'an app that policy lets through is refused by its uid'
expect_refusal 10100 as platform_app guest-caller record "$platform_process" 1 "$CAPTURE"

step 'shell records an app, gets its callback, and reads the capture both ways'
spawn untrusted_app /data/app/com.example.game/split 900
as shell profiler --binder record -p "$pid" --duration 1 -o /data/local/tmp/perf.data
kill -KILL "$pid"
listed=$(as shell profiler --binder list --json)
expect_json 'length == 1' "$listed"
as shell guest-caller read "$(echo "$listed" | jq -r '.[0].path')" | cmp - /data/local/tmp/perf.data

step "shell cannot record a platform process, nor read the system's capture of one"
expect_refusal 2000 as shell guest-caller record "$platform_process" 1 "$CAPTURE"
expect_refusal "$private" as shell profiler --binder cat "$private"
expect_refusal 'Permission denied' as shell guest-caller read "/data/misc/profilerd/captures/$private.perf.data"

step 'dumpsys works from a shell, a bug report and the watchdog'
for actor in shell dumpstate system_server; do
    expect_text '[Qq]uota' "$(as $actor guest-caller dump)"
done

step 'the daemon writes to a file that the shell redirects to, as under cmd'
(become shell guest-caller dump direct) </dev/null >/data/local/tmp/dump 2>&1
expect_text '[Qq]uota' "$(cat /data/local/tmp/dump)"
