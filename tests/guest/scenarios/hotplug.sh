# shellcheck shell=dash disable=SC2154
# qemu: -smp 2
# A CPU's events die with it. The daemon must notice, count the gap and follow that CPU again.

follow_gaps() {
    status .follow_gaps
}

# Starts `split` so that every one of its mappings is made on CPU 1.
expect_named_on_cpu_1() {
    taskset -p 2 $$ >/dev/null
    spawn audioserver split 900
    taskset -p 3 $$ >/dev/null
    expect_named "$pid"
    kill -KILL "$pid"
}

start_daemon

step 'a process started on a CPU that was unplugged and returned is named'
gaps=$(follow_gaps)
echo 0 >/sys/devices/system/cpu/cpu1/online
echo 1 >/sys/devices/system/cpu/cpu1/online
wait_until 'the gap to be counted' status ".follow_gaps > $gaps"
expect_named_on_cpu_1

step 'and after a suspend, which takes the CPU down with no uevent'
gaps=$(follow_gaps)
# This machine type has no deep sleep. A trial hibernation takes the same steps in the kernel.
echo core >/sys/power/pm_test
echo disk >/sys/power/state
wait_until 'the gap to be counted' status ".follow_gaps > $gaps"
expect_named_on_cpu_1
