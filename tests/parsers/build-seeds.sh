#!/usr/bin/env bash
# Has the real tools write small files of each kind, in the current folder.
set -euo pipefail

cat >code.c <<'END'
int __jit_debug_descriptor;
__attribute__((noipa)) static int leaf(volatile char *bytes) { return bytes[1]; }
int sized(int count) { char bytes[count]; return leaf(bytes) + 1; }
int aligned(int count) { _Alignas(64) char bytes[9]; char more[count]; return leaf(bytes) + leaf(more); }
int plain(int count) { return sized(count) + aligned(count); }
END
small=(-O1 -shared -fPIC -nostdlib '-Wl,--build-id,-z,max-page-size=16,-z,noseparate-code,-z,norelro')
cc "${small[@]}" code.c -o native.so
aarch64-linux-gnu-gcc "${small[@]}" -mbranch-protection=standard code.c -o arm64.so
cc "${small[@]}" -g1 -fno-asynchronous-unwind-tables code.c -o debug_frame.so
objcopy --compress-debug-sections=zlib debug_frame.so zlib.so
objcopy --compress-debug-sections=zstd --add-gnu-debuglink=code.c debug_frame.so zstd.so
cc -O1 -c code.c -o module.ko

# As Android's build makes MiniDebugInfo.
xz --block-size=1024 --check=crc32 <debug_frame.so >blocks.xz
xz -0 <code.c >whole.xz
objcopy --strip-all --add-section .gnu_debugdata=blocks.xz debug_frame.so mini.so

cat >Main.smali <<END
.class public Lcom/example/Main;
.super Ljava/lang/Object;
.field static counter:I
.method static first()V
.registers 1
$(printf 'nop\n%.0s' {1..100})
return-void
.end method
.method public run()V
.registers 1
return-void
.end method
END
smali assemble -o classes.dex Main.smali
zip -q -0 -X library.apk code.c native.so
zip -q -0 -X classes.jar Main.smali classes.dex

# perf's other kinds of file, where it may record.
record() { perf record -q -N -B --no-bpf-event -e '{cpu-clock,page-faults}:uS' -F 300 "$@" -- dd if=/dev/zero of=/dev/null bs=1M count=20 conv=ucase; }
{ record --call-graph dwarf,256 -o - >piped.data && record -z -o packed.data; } 2>log || rm -f piped.data packed.data

# A capture in today's format, and the journal that a killed daemon leaves.
trap '{ jobs -p | xargs --no-run-if-empty kill -KILL; wait; } 2>/dev/null' EXIT
while :; do :; done &
busy=$!
"$PROGRAMS/profilerd" --socket socket --data-dir data 2>log &
until grep -q serving log; do kill -0 $! && sleep 0.02; done
"$PROGRAMS/profiler" --socket socket start -p $busy -f 100 --duration 60 >/dev/null
"$PROGRAMS/profiler" --socket socket record -p $busy -f 100 --duration 0.3 -o today.data 2>log
"$PROGRAMS/profiler" --socket socket watch -p $busy
id=$("$PROGRAMS/profiler" --socket socket trigger --kind jank -p $busy --lasted-ms 50 -o /dev/null 2>log)
"$PROGRAMS/profiler" --socket socket summary "$id" >today.summary
until grep -qa /bash data/captures/1.journal; do sleep 0.02; done
cp data/captures/1.journal journal
