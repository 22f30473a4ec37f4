# shellcheck shell=dash disable=SC2154
# qemu: -icount shift=1
# policy: privileged
# With no tracepoints, under the privileged tier, a watch has per-thread events.

# shellcheck disable=SC1091
. /guest/jank.sh
start_daemon_and_watch_janky profilerd_privileged.rc
expect_json "any(.watches[]; .pid == $pid and .state == \"watching\")" "$(status .)"
expect_jank_explained system_server
