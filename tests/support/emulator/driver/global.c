/* The detection of races in global memory, where each byte remembers its last plain store.
 *
 * A load that comes before another thread's store is not seen, but is when the grid runs backwards. */
#include "execution.h"

struct Store {
    u64 clock : 36, thread : 10, line : 18;
};

void check_global_race(Allocation *allocation, u64 address, u32 size, const Access *access) {
    const Region *region = &allocation->region;
    const bool stores = access->writes && !access->strong;
    if (stores && !allocation->stores) allocation->stores = calloc(region->size, sizeof(Store));
    if (!allocation->stores) return;
    u64 start = address - region->address;
    Store *last = allocation->stores + start;
    bool repeats = access->value && memcmp(region->bytes + start, access->value, size) == 0;

    for (const Store *end = last + size; last < end; last++) {
        bool is_elsewhere = last->clock < launch.block_start;
        if (last->clock >= launch.start && !repeats &&
            (is_elsewhere || is_concurrent(last->thread, last->clock)))
            fault(CUDA_ERROR_LAUNCH_FAILED, access->line,
                  "race: it %s %s, which %s wrote at PTX line %d",
                  access->writes ? "writes" : "reads", describe(region, address),
                  is_elsewhere ? "another block" : thread_name(last->thread), last->line);
        if (stores) *last = (Store){launch.clock, launch.thread->index, access->line};
    }
}
