/* Device memory.
 *
 * A device address is a tag, a slot number and an offset. No host address has the tag, so host
 * code that follows a device pointer crashes. Each allocation sits in the middle of a slot of
 * 256 GiB, so a stray access finds no neighbour, and slots are reused only after a million
 * allocations, so a stale pointer finds no successor. */
#include "driver.h"

#define TAG 0x1000000000000000UL
#define SLOT_BITS 38
#define SLOTS (1UL << 20)
#define MOST_DOOMED (1UL << 28)
#define START ((1UL << (SLOT_BITS - 1)) + 256) /* aligned as CUDA promises, and no better */

static Allocation slots[SLOTS], nowhere;
static u64 next_slot, used_bytes[MAX_DEVICES];
static u64 doomed_bytes; /* those whose free is queued */

Allocation *allocation_near(u64 address) {
    u64 slot = (address - TAG) >> SLOT_BITS;
    return slot < SLOTS ? &slots[slot] : &nowhere;
}

static Allocation *vacant_slot(void) {
    for (u64 tries = 0; tries < SLOTS; tries++) {
        Allocation *allocation = &slots[next_slot++ % SLOTS];
        if (!allocation->region.bytes) return allocation;
    }
    return NULL;
}

/* A module's variables count towards nothing, so that the counters show the caller's memory. */
static void count(const Allocation *allocation, int sign) {
    if (allocation->origin != PLAIN && allocation->origin != POOLED) return;
    used_bytes[allocation->device] += sign * allocation->region.size;
    counters.live_bytes += sign * allocation->region.size;
    counters.live_allocations += sign;
}

Allocation *allocate(int device, u64 size, Origin origin, const char *name) {
    bool counted = origin == PLAIN || origin == POOLED;
    if (size > (1UL << SLOT_BITS) - START) return NULL;
    if (counted && used_bytes[device] + size > (u64)settings.memory_bytes) return NULL;
    if (doomed_bytes > MOST_DOOMED) run_everything(-1);
    Allocation *allocation = vacant_slot();
    u8 *bytes = allocation ? malloc(size) : NULL;
    if (!bytes) return NULL;
    memset(bytes, POISON, size);
    u64 address = TAG + ((u64)(allocation - slots) << SLOT_BITS) + START;
    *allocation = (Allocation){{address, size, bytes, name}, origin, device, .held = counted};
    allocation->usable = true;
    count(allocation, +1);
    return allocation;
}

/* The host has asked for it to be freed. */
void disown(Allocation *allocation) {
    count(allocation, -1);
    allocation->held = false;
    if (allocation->origin != IN_GRAPH) doomed_bytes += allocation->region.size;
}

/* A graph's memory keeps its address for the next launch. */
void release(Allocation *allocation) {
    allocation->usable = false;
    memset(allocation->region.bytes, POISON, allocation->region.size);
    if (allocation->origin == IN_GRAPH) return;
    if (allocation->held) disown(allocation);
    if (allocation->origin == PLAIN || allocation->origin == POOLED)
        doomed_bytes -= allocation->region.size;
    if (allocation->pool) allocation->pool->used -= allocation->region.size;
    free(allocation->region.bytes);
    free(allocation->stores);
    allocation->region.bytes = NULL;
    allocation->region.name = "a freed allocation";
    allocation->origin = FREED;
}

void release_plain_allocations(int device) {
    for (u64 slot = 0; slot < SLOTS && slot < next_slot; slot++)
        if (slots[slot].origin == PLAIN && slots[slot].device == device) release(&slots[slot]);
}

bool is_visible(const Allocation *allocation, int device) {
    return allocation->device == device || (allocation->pool && allocation->pool->visible[device]);
}

bool is_host_address(const void *pointer) { return (u64)pointer >= 4096 && (u64)pointer < TAG; }

/* Where an address lies, in words. The text lasts until the next call. */
const char *describe(const Region *region, u64 address) {
    static char text[512];
    if (region->name)
        snprintf(text, sizeof text, "offset %ld of %s (%lu bytes)",
                 (s64)(address - region->address), region->name, region->size);
    else
        snprintf(text, sizeof text, "%#lx, which is %s", address,
                 !address             ? "null"
                 : address >> 32 == 0 ? "in no array"
                 : address >> 47 == 0 ? "a host address"
                                      : "in no allocation");
    return text;
}
