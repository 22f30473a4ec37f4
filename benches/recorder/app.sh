#!/usr/bin/env bash
# Builds, in the current folder, what an app maps: 300 stripped libraries, and a 100 MB file like an
# odex. Their symbols and unwind tables are in MiniDebugInfo, in 16 KB blocks as ART writes it.
set -euo pipefail

# library NAME FUNCTIONS: each function takes 560 bytes, and counts its argument down. x86_64.
library() {
    cc -shared -nostdlib -Wl,--build-id -o "$1" -x assembler - <<END
        .cfi_sections .debug_frame
        .macro method
        .type com.example.feature.Class\\@.method, @function
        com.example.feature.Class\\@.method:
        .cfi_startproc
        sub \$24, %rsp; .cfi_adjust_cfa_offset 24
        .irp register, rbx, rbp, r12, r13, r14
        push %\\register; .cfi_adjust_cfa_offset 8; .cfi_rel_offset %\\register, 0
        .endr
        1: dec %rdi; jnz 1b
        add \$64, %rsp; .cfi_adjust_cfa_offset -64
        ret
        .cfi_endproc
        .fill 560 - (. - com.example.feature.Class\\@.method), 1, 0xcc
        .size com.example.feature.Class\\@.method, 560
        .endm
        .globl code
        code:
        .rept $2
        method
        .endr
        .section .note.GNU-stack, "", @progbits
END
    objcopy --only-keep-debug "$1" mini
    xz -0 --force --check=crc32 --block-size=16384 mini
    objcopy --strip-all --add-section .gnu_debugdata=mini.xz "$1"
}

library base.odex 180000
library lib0.so 500
for number in {1..299}; do
    cp lib0.so "lib$number.so"
done
