/* Runs a grid: one block at a time, one warp at a time, and each thread until it has to wait. */
#include <stdarg.h>

#include "execution.h"

#define EACH_LANE(lane, lanes) \
    for (u32 rest_ = (lanes), lane; rest_ && (lane = __builtin_ctz(rest_), 1); rest_ &= rest_ - 1)

static Thread threads[MAX_THREADS];
static u32 thread_count;

static u32 barrier_votes;  /* at the last barrier */
static u32 live;           /* the lanes of the running warp that have not exited */
static u32 met;            /* `live` when the warp's waiting lanes were last released */
static u64 offered[WARP];  /* and what each of those lanes offered */
static Offers offered_words;

/* The text lasts until the next call. */
const char *thread_name(u32 index) {
    static char text[64];
    const u32 *tid = threads[index].tid;
    snprintf(text, sizeof text, "thread (%u, %u, %u)", tid[0], tid[1], tid[2]);
    return text;
}

/* ---- Called by a thread ---- */

/* Whether `index` is another thread of this block, which it has met at no barrier since `clock`. */
bool is_concurrent(u32 index, u64 clock) {
    const Thread *thread = launch.thread;
    if (clock < launch.last_barrier || index == thread->index) return false;
    return index / WARP != thread->index / WARP || clock >= thread->met[index % WARP];
}

/* The scheduler never resumes a thread that has faulted. */
void fault(CUresult error, int line, const char *format, ...) {
    char what[1024];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(what, sizeof what, format, arguments);
    va_end(arguments);
    report_fault(error, launch.thread, line, what);
    fiber_suspend(&launch.thread->fiber);
    abort();
}

void emu_trap(int line) { fault(CUDA_ERROR_LAUNCH_FAILED, line, "trap"); }
void emu_endless_loop(int line) { fault(CUDA_ERROR_LAUNCH_TIMEOUT, line, "a loop does not end"); }

static void wait_at(State state, u32 mask, u64 value, int line) {
    Thread *thread = launch.thread;
    if (!(mask >> emu_special.laneid & 1))
        fault(CUDA_ERROR_LAUNCH_FAILED, line, "divergence: lane %u is not in its own mask %#x",
              emu_special.laneid, mask);
    thread->state = state;
    thread->mask = mask;
    thread->value = value;
    thread->line = line;
    fiber_suspend(&thread->fiber);
}

void emu_exit(void) { wait_at(EXITED, ~0U, 0, 0); }

static void thread_body(void) {
    launch.function.kernel->run(launch.parameters);
    emu_exit();
}

u32 emu_barrier(u32 vote, int line) {
    wait_at(AT_BARRIER, ~0U, vote, line);
    return barrier_votes;
}

void emu_warp_barrier(u32 mask, int line) { wait_at(AT_WARP_BARRIER, mask, 0, line); }

u32 emu_activemask(int line) {
    wait_at(AT_ACTIVEMASK, ~0U, 0, line);
    return launch.thread->mask;
}

u32 emu_live_lanes(u32 mask) { return mask & met; }

u32 emu_match(u64 value, u64 wanted, u32 mask, int line) {
    wait_at(AT_EXCHANGE, mask, value, line);
    u32 lanes = 0;
    EACH_LANE(lane, mask & met) lanes |= (u32)(offered[lane] == wanted) << lane;
    return lanes;
}

const Offers *emu_gather(const u32 *words, int count, int line) {
    memcpy(launch.thread->words, words, count * sizeof *words);
    wait_at(AT_EXCHANGE, ~0U, 0, line);
    if (met != ~0U) fault(CUDA_ERROR_LAUNCH_FAILED, line, "divergence: it needs a whole warp");
    return (const Offers *)&offered_words;
}

u64 emu_shuffle(Shuffle mode, u32 value, u32 b, u32 c, u32 mask, int line) {
    wait_at(AT_EXCHANGE, mask, value, line);
    int lane = emu_special.laneid, step = b & 31, segment = c >> 8 & 31;
    int first = lane & segment, bound = first | (c & 31 & ~segment);
    int source = mode == SHUFFLE_UP     ? lane - step
                 : mode == SHUFFLE_DOWN ? lane + step
                 : mode == SHUFFLE_BFLY ? lane ^ step
                                        : first | (step & ~segment);
    if (mode == SHUFFLE_UP ? source < bound : source > bound) return value;
    if (!(mask >> source & 1)) return 1UL << 32 | POISON * 0x01010101U;
    if (!(met >> source & 1))
        fault(CUDA_ERROR_LAUNCH_FAILED, line,
              "divergence: the shuffle reads lane %d, which has exited or does not exist", source);
    return 1UL << 32 | offered[source];
}

/* ---- Warps ---- */

/* Which of `count` blocks, warps or lanes has the given turn. */
static u64 in_turn(u64 turn, u64 count) { return settings.backwards ? count - 1 - turn : turn; }

static void resume(Thread *thread) {
    launch.thread = thread;
    memcpy(emu_special.tid, thread->tid, sizeof thread->tid);
    emu_special.laneid = thread->index % WARP;
    emu_special.warpid = thread->index / WARP;
    if (!thread->fiber.stack) fiber_start(&thread->fiber, thread_body);
    fiber_resume(&thread->fiber);
    if (thread->state != EXITED) return;
    fiber_discard(&thread->fiber);
    live &= ~(1U << thread->index % WARP);
}

static bool together(const Thread *a, const Thread *b) {
    return a->state == b->state && a->mask == b->mask &&
           (a->line == b->line || a->state == AT_WARP_BARRIER);
}

static bool waits_for_lanes(const Thread *thread) {
    return thread->state == AT_EXCHANGE || thread->state == AT_WARP_BARRIER;
}

/* A lane that `thread` waits for and that is somewhere else, or NULL. */
static const Thread *absent_lane(const Thread *warp, const Thread *thread) {
    EACH_LANE(lane, thread->mask & live)
        if (!together(thread, &warp[lane])) return &warp[lane];
    return NULL;
}

static void release_group(Thread *warp, u32 group, bool orders_memory) {
    if (orders_memory) launch.clock++;
    EACH_LANE(lane, group) {
        warp[lane].state = READY;
        offered[lane] = warp[lane].value;
        memcpy(offered_words[lane], warp[lane].words, sizeof warp[lane].words);
        if (orders_memory) EACH_LANE(other, group) warp[lane].met[other] = launch.clock;
    }
}

static bool release_complete_groups(Thread *warp) {
    bool released = false;
    met = live;
    EACH_LANE(lane, live) {
        const Thread *thread = &warp[lane];
        if (!waits_for_lanes(thread) || absent_lane(warp, thread)) continue;
        release_group(warp, thread->mask & live, thread->state == AT_WARP_BARRIER);
        released = true;
    }
    return released;
}

/* The lanes at the earliest `activemask` go first, so that they can catch up with the others. */
static bool release_activemask(Thread *warp) {
    u32 group = 0;
    int line = 0;
    EACH_LANE(lane, live) {
        if (warp[lane].state != AT_ACTIVEMASK || (group && warp[lane].line > line)) continue;
        if (warp[lane].line != line) group = 0;
        line = warp[lane].line;
        group |= 1U << lane;
    }
    EACH_LANE(lane, group) {
        warp[lane].state = READY;
        warp[lane].mask = group;
    }
    return group != 0;
}

static void report_divergence(const Thread *thread, const Thread *absent) {
    char what[256];
    int used = snprintf(what, sizeof what, "divergence: it waits for %s, which ",
                        thread_name(absent->index));
    if (absent->state == EXITED)
        snprintf(what + used, sizeof what - used, "has exited");
    else
        snprintf(what + used, sizeof what - used, "waits at PTX line %d with mask %#x",
                 absent->line, absent->mask);
    report_fault(CUDA_ERROR_LAUNCH_FAILED, thread, thread->line, what);
}

/* Runs until every lane has exited or reached a barrier of the block. */
static void run_warp(Thread *warp, u32 lanes) {
    live = lanes < WARP ? (1U << lanes) - 1 : ~0U;
    do {
        for (u32 turn = 0; turn < WARP; turn++) {
            u32 lane = in_turn(turn, WARP);
            if (live >> lane & 1 && warp[lane].state == READY) resume(&warp[lane]);
            if (launch.fault) return;
        }
    } while (release_complete_groups(warp) || release_activemask(warp));

    EACH_LANE(lane, live) {
        if (!waits_for_lanes(&warp[lane])) continue;
        report_divergence(&warp[lane], absent_lane(warp, &warp[lane]));
        return;
    }
}

/* ---- Blocks ---- */

/* Whether all threads are at one barrier. Otherwise they have all exited, or this faults. */
static bool meet_at_barrier(void) {
    const Thread *first = threads, *end = threads + thread_count;
    while (first < end && first->state == EXITED) first++;
    if (first == end) return false;
    barrier_votes = 0;
    for (const Thread *thread = threads; thread < end; thread++) {
        if (!together(first, thread)) {
            report_divergence(first, thread);
            return false;
        }
        barrier_votes += thread->value;
    }
    return true;
}

static void run_block(void) {
    u32 warps = (thread_count + WARP - 1) / WARP;
    launch.block_start = launch.clock + 1;
    poison_shared();
    for (u32 i = 0; i < thread_count; i++) threads[i].local_count = threads[i].copy_count = 0;
    do {
        launch.last_barrier = ++launch.clock;
        for (u32 i = 0; i < thread_count; i++) threads[i].state = READY;
        for (u32 turn = 0; turn < warps && !launch.fault; turn++) {
            u32 first = in_turn(turn, warps) * WARP;
            run_warp(&threads[first], thread_count - first);
        }
    } while (!launch.fault && meet_at_barrier());
}

static void unravel(u32 *position, u64 index, const u32 *shape) {
    position[0] = index % shape[0];
    position[1] = index / shape[0] % shape[1];
    position[2] = index / shape[0] / shape[1];
}

void run_grid(void) {
    const u32 *block = emu_special.ntid, *grid = emu_special.nctaid;
    thread_count = block[0] * block[1] * block[2];
    for (u32 i = 0; i < thread_count; i++) {
        threads[i].index = i;
        unravel(threads[i].tid, i, block);
    }
    launch.start = launch.clock + 1;
    u64 blocks = (u64)grid[0] * grid[1] * grid[2];
    for (u64 turn = 0; turn < blocks && !launch.fault; turn++) {
        unravel(emu_special.ctaid, in_turn(turn, blocks), grid);
        run_block();
    }
    for (u32 i = 0; i < thread_count; i++) fiber_discard(&threads[i].fiber);
}
