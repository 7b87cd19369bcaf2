/* Shared memory, and the detection of races in it.
 *
 * Each array has an address window to itself, so that an overrun cannot land in the next one,
 * and is aligned as declared and no better. Each granule remembers its last write and two reads
 * by different threads: enough that a writer always finds a reader other than itself. */
#include "execution.h"

#define WINDOW_BITS 22
#define WINDOWS (1 << (32 - WINDOW_BITS))

typedef struct {
    u64 clock;
    int line;
    u16 thread;
    bool strong;
} Visit;

typedef struct {
    Visit write, reads[2];
} History;

static Region windows[WINDOWS]; /* the first is left empty, for null */
static u32 window_count, used_bytes, granule_bits;
static _Alignas(16) u8 bytes[MAX_SHARED_BYTES + 16 * WINDOWS];
static History histories[sizeof bytes];

u64 shared_bytes_needed(const Function *function) {
    u64 total = 0;
    for (const int *index = function->kernel->shared; *index >= 0; index++)
        total += function->module->program->variables[*index].size;
    return total;
}

static u64 open_window(const char *name, u32 size, u32 align) {
    u64 address = ((u64)window_count << WINDOW_BITS) + (1 << (WINDOW_BITS - 1)) + align;
    used_bytes += (address - used_bytes) % 16; /* so that granules line up with addresses */
    windows[window_count++] = (Region){address, size, bytes + used_bytes, name};
    used_bytes += size;
    return address;
}

void place_shared(void) {
    const Module *module = launch.function.module;
    u64 dynamic = 0; /* all dynamic arrays are one and the same */
    window_count = 1;
    used_bytes = 0;
    granule_bits = __builtin_ctz(module->program->granule);
    for (const int *index = launch.function.kernel->shared; *index >= 0; index++) {
        const Variable *variable = &module->program->variables[*index];
        if (!variable->size && !dynamic)
            dynamic = open_window(variable->name, emu_special.dynamic_smem_size, 16);
        module->addresses[*index] =
            variable->size ? open_window(variable->name, variable->size, variable->align) : dynamic;
    }
}

void poison_shared(void) { memset(bytes, POISON, used_bytes); }

const Region *shared_near(u32 address) {
    u32 window = address >> WINDOW_BITS;
    return &windows[window < window_count ? window : 0];
}

static inline bool concurrent(const Visit *visit) {
    return is_concurrent(visit->thread, visit->clock);
}

static inline bool conflicts(const Visit *visit, const Access *access) {
    return concurrent(visit) && !(visit->strong && access->strong);
}

static _Noreturn void race(const Region *region, u32 address, const Access *access,
                           const Visit *other, const char *other_did) {
    fault(CUDA_ERROR_LAUNCH_FAILED, access->line,
          "race: it %s %s, which %s %s at PTX line %d with no barrier since",
          access->writes ? "writes" : "reads", describe(region, address),
          thread_name(other->thread), other_did, other->line);
}

void check_race(const Region *region, u32 address, u32 size, const Access *access) {
    u32 start = region->bytes - bytes + (address - region->address);
    Visit now = {launch.clock, access->line, launch.thread->index, access->strong};
    /* Threads may all store one value, as when they raise a flag. */
    bool repeats = access->value && memcmp(bytes + start, access->value, size) == 0;

    History *history = &histories[start >> granule_bits];
    for (const History *end = history + (size >> granule_bits); history < end; history++) {
        if (!repeats && conflicts(&history->write, access))
            race(region, address, access, &history->write, "wrote");
        if (!access->writes) {
            history->reads[concurrent(&history->reads[0])] = now;
            continue;
        }
        for (int i = 0; i < 2; i++)
            if (conflicts(&history->reads[i], access))
                race(region, address, access, &history->reads[i], "read");
        history->write = now;
    }
}
