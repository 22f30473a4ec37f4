# shellcheck shell=dash disable=SC2154
# qemu: -cpu max,pauth-impdef=on -smp 8 -icount shift=1,sleep=off
# The memory of the shipped config on eight CPUs, under the stock tier, with three apps at 60 Hz.

use_debug_build
cat /guest/shipped_history >>"$CONFIG"
copy_tracepoints
start_daemon
mkfifo /tmp/orders
for app in 1 2 3; do
    become platform_app /data/app/com.example.game/janky 0<>/tmp/orders >"/tmp/janky$app.log" 2>&1 &
    sleep 0.5
    as system_server profiler --binder watch -p $!
done
# History is full after this.
sleep 35
expect_json '[.watches[] | select(.state == "watching")] | length == 3' "$(status .)"
# The program's own pages are those of a debug build, so they are left out.
echo "MEASURED $(status '.budget.memory_bytes / 1048576') MB of heap, stacks and ring buffers"
grep -E 'Rss|VmHWM' "/proc/$daemon/status"
