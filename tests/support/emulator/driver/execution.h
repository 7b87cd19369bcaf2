/* The launch in progress. There is at most one, as the next waits for it. */
#pragma once

#include "driver.h"

#define MAX_LOCALS 16
#define MAX_COPIES 32

typedef enum { READY, AT_BARRIER, AT_WARP_BARRIER, AT_EXCHANGE, AT_ACTIVEMASK, EXITED } State;

typedef struct {
    void *stack_pointer; /* while suspended */
    char *stack;         /* NULL before it starts and after it ends */
} Fiber;

typedef struct {
    u64 to;
    u32 size, group;
    u8 bytes[16];
} Copy;

typedef struct {
    Fiber fiber;
    u32 index, tid[3];
    State state;
    int line;  /* where it waits */
    u32 mask;  /* the lanes that it waits for */
    u64 value; /* what it offers them */
    u32 words[MOST_OFFERED]; /* or what it offers a whole warp */
    Copy copies[MAX_COPIES]; /* those that it has not yet waited for */
    u32 copy_count, group;
    int local_count;
    Region locals[MAX_LOCALS];
    u64 met[WARP]; /* the clock at its last warp barrier with each lane */
} Thread;

typedef struct {
    Function function;
    void **parameters;
    int device;
    CUresult fault;
    Thread *thread;
    u64 clock;        /* ticks at each barrier, and never runs back */
    u64 last_barrier; /* the clock at the last barrier of the whole block */
    u64 start, block_start; /* the first clock of the grid, and of the running block */
} Launch;

extern Launch launch;

/* ---- fiber.c ---- */

void fiber_start(Fiber *fiber, void (*body)(void)); /* `body` must end with fiber_suspend */
void fiber_resume(Fiber *fiber);
void fiber_suspend(Fiber *fiber);
void fiber_discard(Fiber *fiber);

/* ---- scheduler.c ---- */

void run_grid(void);
const char *thread_name(u32 index);
bool is_concurrent(u32 index, u64 clock);
_Noreturn void fault(CUresult error, int line, const char *format, ...) PRINTF(3);

/* ---- slices.c ---- */

void start_grid(void);
void note_poll(void);

/* ---- launch.c ---- */

void report_fault(CUresult error, const Thread *thread, int line, const char *what);

/* ---- shared.c ---- */

typedef struct {
    bool writes, strong;
    int line;
    const void *value; /* what a store writes; NULL for a load or an update */
} Access;

u64 shared_bytes_needed(const Function *function);
void place_shared(void);
void poison_shared(void);
const Region *shared_near(u32 address);
void check_race(const Region *region, u32 address, u32 size, const Access *access);

/* ---- global.c ---- */

void check_global_race(Allocation *allocation, u64 address, u32 size, const Access *access);
