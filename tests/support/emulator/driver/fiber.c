/* Fibers. `swapcontext` makes a system call at each switch, so this does the switch itself. */
#include <sys/mman.h>

#include "execution.h"

#ifndef __x86_64__
#error "the emulator switches fibers with x86-64 code"
#endif

#define STACK_BYTES (1 << 20)
#define GUARD_BYTES 4096
#define SAVED_REGISTERS 6

void switch_stacks(void **save, void *next);
__asm__(".pushsection .text\n"
        ".globl switch_stacks\n"
        ".hidden switch_stacks\n"
        "switch_stacks:\n"
        "  push %rbp; push %rbx; push %r12; push %r13; push %r14; push %r15\n"
        "  mov %rsp, (%rdi)\n"
        "  mov %rsi, %rsp\n"
        "  pop %r15; pop %r14; pop %r13; pop %r12; pop %rbx; pop %rbp\n"
        "  pop %rax; jmp *%rax\n" /* a `ret` here would always be mispredicted */
        ".popsection");

static void *scheduler;

/* The last stack freed is the next one used, so threads that never wait share a single stack. */
static char *spare[MAX_THREADS];
static int spare_count;

/* Returns a stack's top. The tops are staggered, or they would all share a few cache sets. */
static char *new_stack(void) {
    static int made;
    char *base = mmap(NULL, STACK_BYTES, PROT_READ | PROT_WRITE,
                      MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE | MAP_STACK, -1, 0);
    if (base == MAP_FAILED || mprotect(base, GUARD_BYTES, PROT_NONE) != 0) {
        perror("emulator: cannot map a stack");
        abort();
    }
    return base + STACK_BYTES - made++ % 256 * 320;
}

void fiber_start(Fiber *fiber, void (*body)(void)) {
    fiber->stack = spare_count ? spare[--spare_count] : new_stack();
    void **top = (void **)fiber->stack;
    *--top = NULL; /* in place of a return address, which aligns the stack as a call would */
    *--top = (void *)body;
    fiber->stack_pointer = top - SAVED_REGISTERS;
}

void fiber_resume(Fiber *fiber) { switch_stacks(&scheduler, fiber->stack_pointer); }
void fiber_suspend(Fiber *fiber) { switch_stacks(&fiber->stack_pointer, scheduler); }

void fiber_discard(Fiber *fiber) {
    if (fiber->stack) spare[spare_count++] = fiber->stack;
    fiber->stack = NULL;
}
