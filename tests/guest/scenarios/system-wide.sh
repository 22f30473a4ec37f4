# shellcheck shell=dash disable=SC2154
# qemu: -smp 2
# One session on every process of a user build, while a CPU comes and goes.

# run_on_cpu_1 ACTOR PROGRAM
run_on_cpu_1() {
    taskset -p 2 $$ >/dev/null
    spawn "$1" "$2" 900
    taskset -p 3 $$ >/dev/null
    wait_until "$2 to have run" has_run_until "$pid" 200
    kill -KILL "$pid"
}

cp -a /system/bin/split /system/bin/vold
mv /vendor/bin/split /vendor/bin/vendor_hal
start_daemon
# At the default rate and stack size, two emulated CPUs would outrun the daemon.
begin_session -a -f 199 --call-graph dwarf,8192
spawn audioserver vold 900
vold=$pid

echo 0 >/sys/devices/system/cpu/cpu1/online
echo 1 >/sys/devices/system/cpu/cpu1/online
run_on_cpu_1 untrusted_app /data/app/com.example.game/split
run_on_cpu_1 audioserver /vendor/bin/vendor_hal
kill -KILL "$vold"
end_session

step 'the returned CPU is sampled, and the capture owns up to the gap'
expect_stacks 1 100 '^split;_start;.*;burn_60'
expect_info 'any(.notes[]; test("CPU came online"))'

step 'a vendor program is cut short, with the remedy and no denial'
expect_stacks 1 100 '^vendor_hal;.truncated.;'
expect_info 'any(.notes[]; test("may not read /vendor/bin/vendor_hal.*lendFile"))'
expect_info 'all(.notes[]; test("privileged") | not)'

step 'a process that is never profiled is left out'
expect_stacks 0 0 '^vold;'
expect_info 'any(.notes[]; test("left out"))'

step 'a process that starts later is recorded from its loader on'
begin_session --wait --name split -f 997 --call-graph dwarf,8192
spawn audioserver split 900
wait_until 'split to have run' has_run_until "$pid" 100
end_session
kill -KILL "$pid"
expect_stacks 1 50 '^split;ld-linux'
expect_stacks 50 100 '^split;_start;.*;main[; ]'
