# shellcheck shell=dash disable=SC2154
# policy: no-perf-event
# Without its perf_event rule the daemon still serves, and its refusal names the rule.

start_daemon
spawn audioserver split 900
expect_refusal 'perf_event[^_]' as system_server guest-caller record "$pid" 1 "$CAPTURE"
expect_abilities false cpu_wide_events
expect_doctor_to_fail sampling perf_event

stop_daemon TERM
denials=$(new_denials)
expect_text 'open.*scontext=u:r:profilerd:.*tclass=perf_event' "$denials"
if echo "$denials" | grep -v tclass=perf_event; then fail 'SELinux denied something else'; fi
