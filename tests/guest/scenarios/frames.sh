# shellcheck shell=dash
# The frames that only arm64 has: its vDSO and signal trampoline, neither of which has an unwind
# table, and the kernel's own walk of signed frame records.

use_debug_build
start_daemon

step 'stacks are whole through a signal handler and the vDSO'
begin_session -a -f 499
as audioserver lifecycle odd-frames
end_session
expect_stacks 1 100 '^lifecycle;_start;.*;main;interrupted;.*;in_handler'
expect_stacks 1 100 '^lifecycle;_start;.*;main;reads_the_clock;.*__kernel_clock_gettime'
expect_stacks 0 0 '^lifecycle;.truncated.;.*(in_handler|__kernel_clock_gettime)'

step 'frame pointers lead to the root'
begin_session -a -f 299 --call-graph fp
as audioserver lifecycle deep 3
end_session
expect_stacks 1 100 '^lifecycle;_start;.*;main;descend;descend;descend;descend[; ]'
