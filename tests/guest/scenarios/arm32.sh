# shellcheck shell=dash disable=SC2154
# 32-bit processes, under the stock tier. Their programs have only .ARM.exidx to be unwound by.

use_debug_build
start_daemon

for program in split-thumb split-arm; do
    step "$program gives the known split"
    spawn audioserver $program 900
    record "$pid" 1500
    # The 32-bit vDSO is closed to the daemon, and glibc has no table for its caller.
    expect_known_split $program '.truncated.;(.vdso32|__clock_gettime)'
    kill -KILL "$pid"
done

step 'no caller is skipped at the edge of a function, in a thread, or in a signal handler'
begin_session -a -f 499
as audioserver edges-thumb
end_session
expect_stacks 1 100 '^edges;_start;.*;main;outer;middle;inner;fault;[^;]*;handler;outer;middle;inner '
# glibc has no table for start_thread.
expect_stacks 1 100 '^edges;.truncated.;start_thread;in_thread;outer;middle;inner '
expect_stacks 0 0 '^edges;.*((main|handler|in_thread);(middle|inner)|outer;inner|truncated.;(outer|middle|inner))'
