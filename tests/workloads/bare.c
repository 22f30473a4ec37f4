// Needs no C library: a library for an archive, or a 32-bit x86 program.
#ifndef NAME
#define NAME in_bare
#endif

__attribute__((noipa)) static void NAME(void (*callee)(void)) {
    for (volatile int step = 0; step < 30000000; step++) continue;
    if (callee) callee();
    __asm__ volatile("");
}

__attribute__((visibility("hidden"))) void enter(void (*callee)(void)) {
#ifdef __i386__
    callee = 0;
#endif
    NAME(callee);
#ifdef __i386__
    __asm__ volatile("int $0x80" : : "a"(1), "b"(0));
#endif
    __asm__ volatile("");
}
