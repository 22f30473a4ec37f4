// Saves its own stack, 16 frames deep, in the current folder. For x86_64 Linux.
#define _GNU_SOURCE
#include <stdint.h>
#include <stdio.h>
#include <ucontext.h>

extern char *__libc_stack_end;
static volatile int seed = 3;

__attribute__((noinline)) static int save(void) {
  static ucontext_t context;
  getcontext(&context);
  const greg_t *saved = context.uc_mcontext.gregs;
  FILE *registers = fopen("regs.txt", "w"), *stack = fopen("stack.data", "w");
  FILE *from = fopen("/proc/self/maps", "r"), *to = fopen("maps.txt", "w");
  if (registers && stack && from && to) {
    fprintf(registers, "rip: %llx\nrsp: %llx\nrbp: %llx\n", saved[REG_RIP], saved[REG_RSP],
            saved[REG_RBP]);
    uintptr_t sp = saved[REG_RSP];
    fwrite(&sp, sizeof sp, 1, stack);
    fwrite((const char *)sp, (uintptr_t)__libc_stack_end - sp, 1, stack);
    for (int c; (c = getc(from)) != EOF;) putc(c, to);
  }
  FILE *all[] = {registers, stack, from, to};
  int failures = 0;
  for (int i = 0; i < 4; i++) failures += !all[i] || fclose(all[i]);
  return failures;
}

// Each keeps values across its call, so its frame saves three registers, as real code's do.
#define LEVEL(name, next)                           \
  __attribute__((noinline)) static int name(void) { \
    int a = seed, b = seed, c = seed;               \
    int result = next();                            \
    seed = (result + a) * b ^ c;                    \
    return result;                                  \
  }

LEVEL(level11, save)
LEVEL(level10, level11)
LEVEL(level9, level10)
LEVEL(level8, level9)
LEVEL(level7, level8)
LEVEL(level6, level7)
LEVEL(level5, level6)
LEVEL(level4, level5)
LEVEL(level3, level4)
LEVEL(level2, level3)
LEVEL(level1, level2)

int main(void) { return level1() != 0; }
