# shellcheck shell=dash disable=SC2154
# `doctor` passes the stock tier of a user build, and names a broken rc file and data directory.

start_daemon
report=$(as shell profiler --binder doctor --json) || fail "doctor failed: $report"
for check in domain processes packages store mappings unwinding pmu; do
    expect_json "any(.checks[]; .check == \"$check\" and .status == \"ok\")" "$report"
done
expect_json 'tostring | test("privileged|as root") | not' "$report"

step "the remedy for the sample rate is Android's"
echo 25 >/proc/sys/kernel/perf_cpu_time_max_percent
echo 500 >/proc/sys/kernel/perf_event_max_sample_rate
echo 0 >/proc/sys/kernel/perf_cpu_time_max_percent
expect_refusal 'setprop security.perf_harden 0' as shell profiler --binder start -a -f 997

step 'a request that names no rate gets what the kernel allows'
report=$(as shell profiler --binder doctor --json) || fail "doctor failed: $report"
expect_json 'any(.checks[]; .check == "sampling" and (.detail | test("at 500 Hz")))' "$report"
id=$(as shell profiler --binder start -a) || fail 'the default rate was refused'
as shell profiler --binder stop "$id"

step 'a data directory that is not its own'
chown root /data/misc/profilerd/captures
expect_doctor_to_fail store '/data/misc/profilerd/captures.*mkdir'
stop_daemon TERM

step 'an rc file that lacks a group'
sed -i 's/ readproc / /' "$ETC/profilerd.rc"
start_daemon
expect_doctor_to_fail processes 'add .readproc. to the .group. line'
