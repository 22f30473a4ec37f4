# shellcheck shell=dash disable=SC2154
# qemu: -icount shift=1
# With no tracepoints, under the stock tier, a watch goes CPU-wide, and an allowed app reports on itself only.

# shellcheck disable=SC1091
. /guest/jank.sh
start_daemon_and_watch_janky profilerd.rc
expect_json "any(.watches[]; .pid == $pid and .state == \"watching CPU-wide\")" "$(status .)"

step "an app's report on another uid's process is refused"
as platform_app guest-caller report "$daemon" 0 /tmp/janky.log
wait_until 'the refusal' grep -q 'refused reportAnomaly for uid 10100' /tmp/profilerd.log

step 'its report on its own gives an explained capture'
expect_jank_explained platform_app
