# shellcheck shell=dash
# What scenarios ask of the daemon, and how they judge its answers.

CAPTURE=/tmp/capture.perf.data

step() {
    echo "- $*"
}

fail() {
    echo "FAILED: $*" >&2
    exit 1
}

# wait_until WHAT COMMAND...
wait_until() {
    local what=$1 deadline=$(($(date +%s) + 60))
    shift
    until "$@" >/dev/null 2>&1; do
        [ "$(date +%s)" -lt $deadline ] || fail "gave up waiting for $what"
        sleep 0.1
    done
}

# expect_text PATTERN TEXT
expect_text() {
    echo "$2" | grep -qE -- "$1" || fail "expected /$1/ in: $2"
}

# expect_json CONDITION JSON: the condition is a jq filter.
expect_json() {
    [ "$(echo "$2" | jq "$1")" = true ] || fail "expected $1 of: $(echo "$2" | jq -cM . | cut -c -3000)"
}

# expect_refusal PATTERN COMMAND...: the command fails, and says this.
expect_refusal() {
    local pattern=$1 output
    shift
    if output=$("$@" 2>&1); then fail "this should have been refused: $*"; fi
    expect_text "$pattern" "$output"
}

# The denials since the last call. The kernel logs them late, so one of our own marks the end.
new_denials() {
    (become untrusted_app guest-caller read /guest/forbidden) </dev/null >/tmp/stdout 2>&1 || true
    wait_until 'a known denial to be logged' sh -c 'dmesg | grep -q "denied.*guest_forbidden_file"'
    dmesg -c | grep -E 'avc: +denied|SELINUX_ERR|audit_lost' | grep -v guest_forbidden_file || true
}

expect_no_denial() {
    local denials
    denials=$(new_denials)
    [ -z "$denials" ] || fail "SELinux denied: $denials"
}

# record PID [SAMPLES]: system_server's plain record() call, for long enough to get that many samples.
# Sets $id, and copies the capture to $CAPTURE. The target is left stopped, to spare the host.
record() {
    local wanted=${2:-2400}
    kill -CONT "$1"
    id=$(as system_server guest-caller record "$1" $((1 + wanted / 700)) $CAPTURE)
    kill -STOP "$1"
    expect_info ".samples >= $wanted"
}

# begin_session ARGUMENT...: `profiler start` as system_server. Sets $id.
begin_session() {
    id=$(as system_server profiler --binder start --duration 600 "$@")
}

# Stops session $id, and copies its capture to $CAPTURE.
end_session() {
    as system_server profiler --binder stop "$id" >/dev/null 2>&1
    wait_until "session $id to end" status ".sessions == []"
    as system_server profiler --binder cat "$id" >$CAPTURE
}

# status CONDITION: whether it holds of the daemon's status.
status() {
    as system_server profiler --binder status --json | jq -e "$1"
}

# expect_abilities true|false NAME...: each is available, or else has a remedy.
expect_abilities() {
    local available=$1 name abilities
    shift
    abilities=$(as system_server guest-caller abilities)
    for name; do
        expect_json ".$name | .available == $available and (.remedy == \"\") == $available" "$abilities"
    done
}

expect_info() {
    expect_json "$1" "$(profiler info $CAPTURE --json)"
}

# expect_stacks LEAST MOST PATTERN: this percentage of the capture has a matching folded stack.
# Any match counts as 1%, so that 0 means none.
expect_stacks() {
    local share
    profiler export --format folded $CAPTURE >/tmp/folded 2>/tmp/export.log
    share=$(awk -v pattern="$3" '{ all += $NF } $0 ~ pattern { some += $NF }
        END { share = all ? 100 * some / all : -1; print (some && share < 1) ? 1 : int(share) }' /tmp/folded)
    echo "  $share% of stacks match $3"
    if [ "$share" -lt "$1" ] || [ "$share" -gt "$2" ]; then
        fail "expected $1 to $2%; the heaviest stacks were:
$(awk '{ print $NF, $0 }' /tmp/folded | sort -rn | head -n 20 | cut -c -200)"
    fi
}

# expect_known_split [PROGRAM [CUT]]: 60/25/15 within 5 points, under stacks that reach the entry point or match CUT.
# The shares are of those three together, since an emulated kernel takes a large and varying one.
expect_known_split() {
    local shares
    shares=$(profiler report $CAPTURE --json | jq -c '
        [.rows[] | select(.symbol | startswith("burn_")) | { (.symbol): .total_percent }] | add // {}
        | add as $together | map_values(100 * . / $together | round) + { $together }')
    echo "  $shares"
    expect_json '.together > 66 and ([.burn_60 - 60, .burn_25 - 25, .burn_15 - 15] | all(fabs <= 5))' "$shares"
    expect_stacks 99 100 "^${1:-split};(_start;.*;main;work[; ]${2:+|$2})"
}

# expect_named PID: a short capture of that `split` has named, whole stacks.
expect_named() {
    record "$1" 100
    expect_stacks 95 100 '^split;_start;.*;main;work[; ]'
}

cpu_ticks() {
    cut -d' ' -f14 "/proc/$1/stat"
}

# has_run_until PID TICKS: whether it has had that many hundredths of a second in user mode.
has_run_until() {
    [ "$(cpu_ticks "$1")" -ge "$2" ]
}

# expect_doctor_to_fail CHECK PATTERN: doctor exits with 1, and says PATTERN of that check.
expect_doctor_to_fail() {
    local report
    if report=$(as shell profiler --binder doctor --json); then fail "doctor passed: $report"; fi
    expect_json "any(.checks[]; .check == \"$1\" and .status == \"failed\" and (.detail + .remedy | test(\"$2\")))" \
        "$report"
}
