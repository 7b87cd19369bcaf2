/* Handles are numbers that are never reused, so a stale or invented one is always noticed.
 * They are wider than 32 bits, so a truncated one is noticed too. */
#include "driver.h"

#define FIRST_HANDLE 0x4000000000000000UL

static Object *objects;
static size_t count, capacity;

void *new_handle(Kind kind, int device, void *data) {
    if (count == capacity) {
        capacity = 2 * capacity + 64;
        objects = realloc(objects, capacity * sizeof *objects);
    }
    objects[count] = (Object){kind, device, data};
    return (void *)(FIRST_HANDLE + count++);
}

Object *find_object(const void *handle, Kind kind) {
    u64 index = (u64)handle - FIRST_HANDLE;
    return index < count && objects[index].kind == kind ? &objects[index] : NULL;
}

/* Destroys what belongs to a device's context. Pools belong to the device itself. */
void destroy_objects(int device) {
    for (Object *object = objects; object < objects + count; object++) {
        if (object->device != device || object->kind == CONTEXT || object->kind == POOL) continue;
        if (object->kind == MODULE) unload(object->data);
        if (object->kind != FUNCTION) object->kind = DESTROYED; /* `unload` ends functions */
    }
}
