#!/bin/busybox sh
# shellcheck shell=dash disable=SC1091
# The guest's first process: lays out an Android-like system, enforces, and runs /scenario.sh.
set -eu
/bin/busybox --install -s /bin
export PATH=/bin:/system/bin TERM=dumb
. /guest/android.sh
. /guest/checks.sh

set_up() {
    mkdir -p /proc /sys /dev /etc /tmp /data/system /data/misc /data/local/tmp
    mount -t proc -o hidepid=2,gid=3009 proc /proc
    mount -t sysfs sysfs /sys
    mount -t selinuxfs selinuxfs /sys/fs/selinux
    chmod 777 /tmp
    touch /guest/forbidden
    insmod /binder_linux.ko
    # As on Android, /dev is a tmpfs.
    mount -t tmpfs -o mode=755 tmpfs /dev
    mknod -m 666 /dev/null c 1 3
    mknod -m 666 /dev/binder c 10 "$(cut -d: -f2 /sys/class/misc/binder/dev)"
    # As Android sets it.
    echo 2 >/proc/sys/kernel/kptr_restrict
    # Every denial must reach the log.
    echo 0 >/proc/sys/kernel/printk_ratelimit
    # An emulated interrupt is slow enough for the kernel to throttle sampling.
    echo 0 >/proc/sys/kernel/perf_cpu_time_max_percent

    write_android_files
    # The kernel takes a policy only in one write.
    dd if=/policy of=/sys/fs/selinux/load bs=16M status=none
    relabel /
    relabel /dev
    printf u:r:init:s0 >/proc/self/attr/current
    # What was refused before this point was refused to the set-up.
    new_denials >/dev/null
    echo 1 >/sys/fs/selinux/enforce
    start_service_manager
}

finish() {
    if [ $? = 0 ]; then
        # On a line of its own, whatever a progress bar has left.
        printf '\nscenario passed\n'
    else
        tail -n 40 /tmp/*.log || true
        (new_denials) || true
    fi
    echo 0 >/sys/fs/selinux/enforce || true
    poweroff -f
}

trap finish EXIT
set_up
. /scenario.sh
expect_no_denial
