/* A kernel that polls global memory runs in slices, so that the host can act while it runs.
 *
 * Each cuStreamQuery runs one more slice, and copies on other streams overtake it. */
#include <fenv.h>
#include <ucontext.h>

#include "execution.h"

#define POLLS_IN_A_SLICE 256

static ucontext_t host, grid;
static char stack[1 << 18];
static bool running;
static u32 polls;

static void run_to_end(void) {
    fesetenv(FE_DFL_ENV); /* A context has its own rounding modes and flags. */
    run_grid();
    running = false;
    /* A launch is asynchronous, so its fault is the next call's error. */
    break_context(launch.device, launch.fault);
}

void start_grid(void) {
    getcontext(&grid);
    grid.uc_stack = (stack_t){.ss_sp = stack, .ss_size = sizeof stack};
    grid.uc_link = &host;
    makecontext(&grid, run_to_end, 0);
    running = true;
}

bool run_slice(void) {
    polls = 0;
    if (running) swapcontext(&host, &grid);
    return running;
}

void note_poll(void) {
    if (++polls == POLLS_IN_A_SLICE) swapcontext(&grid, &host);
}
