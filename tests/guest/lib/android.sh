# shellcheck shell=dash
# The little of Android that the daemon meets: ids, labels, and what init does with an rc file.

ETC=/system_ext/etc
CONFIG=$ETC/profilerd.textproto
# The paths to setpriv below are in full because busybox prefers its own, which cannot set ids.

write_android_files() {
    local entry
    for entry in root:0 system:1000 log:1007 package_info:1032 audioserver:1041 shell:2000 readproc:3009 \
        "system_ext_profilerd:$(sed -n 's/^value: //p' $ETC/config.fs)"; do
        echo "${entry%:*}:x:${entry#*:}:${entry#*:}::/:" >>/etc/passwd
        echo "${entry%:*}:x:${entry#*:}:" >>/etc/group
    done

    echo "dropbox u:object_r:dropbox_service:s0" >>$ETC/service_contexts
    cat >/data/system/packages.list <<LIST
com.android.systemui 10100 0 /data/user/0/com.android.systemui platform none 0 1 1 @system
com.example.game 10200 0 /data/user/0/com.example.game default none 1 1 1 @null
LIST
    chown system:package_info /data/system/packages.list
    chmod 640 /data/system/packages.list
    chown shell:shell /data/local/tmp

    # History would take a counter from every scenario on a debug build, so each must ask for it.
    sed -n "/^history {/,/^}/p" $CONFIG >/guest/shipped_history
    sed -i "/^history {/,/^}/d" $CONFIG
    # The shipped config, with stand-ins for what Android would say and room for an emulated CPU.
    configure access 'build_type: "user" packages_list: "/data/system/packages.list"'
    configure limits 'cpu_percent { default: 100 ceiling: 100 }'
}

use_debug_build() {
    sed -i 's/build_type: "user"/build_type: "userdebug"/' $CONFIG
}

# configure SECTION FIELDS: adds to the daemon's config.
configure() {
    sed -i "/^$1 {/a $2" $CONFIG
}

relabel() {
    setfiles -m -F /guest/file_contexts "$1"
}

# become ACTOR COMMAND...: replaces this shell with COMMAND, under the actor's uid and domain.
become() {
    local uid label=$1:s0
    case $1 in
    system_server | surfaceflinger | servicemanager) uid=1000 ;;
    audioserver) uid=1041 ;;
    shell | dumpstate) uid=2000 ;;
    platform_app) uid=10100 label=$label:c512,c768 ;;
    untrusted_app) uid=10200 label=$label:c200,c256,c512,c768 ;;
    *) fail "there is no actor called $1" ;;
    esac
    shift
    exec /bin/setpriv --reuid $uid --regid $uid --clear-groups --selinux-label "u:r:$label" "$@"
}

# as ACTOR COMMAND...: runs COMMAND to its end. No actor may touch the console.
as() {
    local status=0
    (become "$@") </dev/null >/tmp/stdout 2>/tmp/stderr || status=$?
    cat /tmp/stdout
    cat /tmp/stderr >&2
    return $status
}

# spawn ACTOR COMMAND...: starts COMMAND with its output in /tmp/ACTOR.log, and sets $pid.
spawn() {
    become "$@" </dev/null >"/tmp/$1.log" 2>&1 &
    pid=$!
    wait_until "$2 to start" grep -q "^u:r:$1:" /proc/$pid/attr/current
}

start_service_manager() {
    spawn servicemanager guest-servicemanager $ETC/service_contexts
    wait_until 'the service manager' grep -q ready /tmp/servicemanager.log
}

# run_actions RC EVENT: runs the commands of each action for that event, whatever its conditions.
run_actions() {
    local command path a b c
    awk -v event="$2" '/^[a-z]/ { on = $1 == "on" && $2 == event; next } on && $1 ~ /^[a-z]/' "$ETC/$1" |
        while read -r command path a b c; do
            case $command in
            write) echo "$a" >"$path" ;;
            mkdir) mkdir -p "$path" && chown "${b:-root}:${c:-root}" "$path" && chmod "${a:-755}" "$path" && relabel "$path" ;;
            copy) cat "$path" >"$a" && relabel "$a" ;;
            chmod) chmod "$path" "$a" ;;
            class_start) ;;
            *) fail "$1 uses $command, which the guest's init lacks" ;;
            esac
        done
}

# The rc file's copy of the tracepoints' formats, without which a watch falls back to sampling.
copy_tracepoints() {
    mount -t tracefs tracefs /sys/kernel/tracing
    run_actions profilerd.rc late-fs
}

# service_option RC OPTION: the option's words, one a line.
service_option() {
    awk -v option="$2" '$1 == option { for (i = 2; i <= NF; i++) print $i }' "$ETC/$1"
}

# start_daemon [RC]: starts the service as init would, waits until it serves, and sets $daemon.
start_daemon() {
    local rc=${1:-profilerd.rc} groups capabilities
    run_actions "$rc" init
    run_actions profilerd.rc post-fs-data
    groups=$(service_option "$rc" group | paste -sd,)
    capabilities=-all$(service_option "$rc" capabilities | awk '{ printf ",+%s", tolower($1) }')
    : >/tmp/profilerd.log
    (
        umask 077
        ulimit -l 64
        # The domain comes from the policy's own transition. The flags are Android's defaults.
        exec /bin/setpriv --reuid "$(service_option "$rc" user)" --regid "${groups%%,*}" --groups "${groups#*,}" \
            --bounding-set "$capabilities" --inh-caps "$capabilities" --ambient-caps "$capabilities" \
            "$(service_option "$rc" service | tail -n 1)" --data-dir /data/misc/profilerd --config $CONFIG \
            --trace-events /dev/profilerd_events
    ) </dev/null >>/tmp/profilerd.log 2>&1 &
    daemon=$!
    wait_until 'the daemon to serve' grep -q serving /tmp/profilerd.log
}

# stop_daemon SIGNAL
stop_daemon() {
    kill "-$1" "$daemon"
    wait "$daemon" 2>/dev/null || [ "$1" = KILL ] || fail "the daemon exited with $? on SIG$1"
}
