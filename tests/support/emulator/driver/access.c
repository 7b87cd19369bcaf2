/* Every load, store and atomic of a kernel comes through here to be checked. */
#include "execution.h"

#define LOCAL_BITS 24 /* like a shared array, a local one has an address window to itself */

u64 emu_push_local(const char *name, void *bytes, u32 size, u32 align, int line) {
    Thread *thread = launch.thread;
    if (thread->local_count == MAX_LOCALS)
        fault(CUDA_ERROR_LAUNCH_FAILED, line, "more than %d local arrays are live", MAX_LOCALS);
    u64 address = ((u64)(thread->local_count + 1) << LOCAL_BITS) + (1 << (LOCAL_BITS - 1)) + align;
    thread->locals[thread->local_count++] = (Region){address, size, bytes, name};
    memset(bytes, POISON, size);
    return address;
}

void emu_pop_locals(int count) { launch.thread->local_count -= count; }

static const Region *local_near(u32 address) {
    static const Region nowhere;
    u32 index = (address >> LOCAL_BITS) - 1;
    return index < (u32)launch.thread->local_count ? &launch.thread->locals[index] : &nowhere;
}

static _Noreturn void bad_access(CUresult error, const char *problem, Space space,
                                 const Region *region, u64 address, u32 size,
                                 const Access *access) {
    static const char *spaces[] = {"generic", "global", "const", "shared", "local"};
    fault(error, access->line, "%s: %u-byte %s %s at %s", problem, size, spaces[space],
          access->writes ? "store" : "load", describe(region, address));
}

static inline void *locate(Space space, u64 address, u32 size, const Access *access) {
    if (space == GENERIC && address >> 32 == SHARED_WINDOW >> 32) space = SHARED;
    if (space == GENERIC && address >> 32 == LOCAL_WINDOW >> 32) space = LOCAL;

    const Region *region;
    Allocation *allocation = NULL;
    const char *problem = NULL;
    if (space == SHARED || space == LOCAL) {
        address = (u32)address;
        region = space == SHARED ? shared_near(address) : local_near(address);
    } else {
        allocation = allocation_near(address);
        bool constant = allocation->origin == CONST_VARIABLE;
        region = &allocation->region;
        if (!is_visible(allocation, launch.device)) problem = "another device's memory";
        if (!allocation->usable) problem = "use before its allocation, or after free";
        if (space == GENERIC ? constant && access->writes : constant != (space == CONST))
            problem = "wrong state space";
    }
    if (!contains(region, address, size))
        problem = region->name && !region->bytes ? "use after free" : "out of bounds";
    if (problem)
        bad_access(CUDA_ERROR_ILLEGAL_ADDRESS, problem, space, region, address, size, access);
    if (address & (size - 1))
        bad_access(CUDA_ERROR_MISALIGNED_ADDRESS, "misaligned", space, region, address, size,
                   access);
    if (space == SHARED) check_race(region, address, size, access);
    if (allocation && settings.global_races) check_global_race(allocation, address, size, access);
    return region->bytes + (address - region->address);
}

void *emu_load(Space space, u64 address, u32 size, int strong, int line) {
    if (strong && space != SHARED) note_poll();
    return locate(space, address, size, &(Access){.strong = strong, .line = line});
}

void emu_store(Space space, u64 address, u32 size, int strong, int line, const void *value) {
    Access access = {.writes = true, .strong = strong, .line = line, .value = value};
    memcpy(locate(space, address, size, &access), value, size);
}

void *emu_update(Space space, u64 address, u32 size, int line) {
    return locate(space, address, size, &(Access){.writes = true, .strong = true, .line = line});
}
