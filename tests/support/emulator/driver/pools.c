/* Stream-ordered memory. A pool counts what a GPU's would keep back, but reuses nothing. */
#include "driver.h"

static Pool *pools;

static CUresult check_pools(void) {
    REQUIRE(settings.memory_pools, NOT_SUPPORTED, "the device has no memory pools");
    return CUDA_SUCCESS;
}

#define FIND_POOL(handle) \
    REQUIRE(find_object(handle, POOL), INVALID_VALUE, "%p is not a memory pool", (void *)handle); \
    Pool *pool = find_object(handle, POOL)->data

static CUmemoryPool new_pool(int device) {
    Pool *pool = malloc(sizeof *pool);
    *pool = (Pool){.device = device, .next = pools};
    return new_handle(POOL, device, pools = pool);
}

static CUmemoryPool default_pool(int device) {
    static CUmemoryPool defaults[MAX_DEVICES];
    return defaults[device] = defaults[device] ? defaults[device] : new_pool(device);
}

/* Keeps what is in use, and no more than `most` besides. */
static void trim(Pool *pool, u64 most) {
    u64 kept = pool->reserved < most ? pool->reserved : most;
    kept = kept > pool->used ? kept : pool->used;
    counters.pooled_bytes += kept - pool->reserved;
    pool->reserved = kept;
}

void trim_pools(void) {
    for (Pool *pool = pools; pool; pool = pool->next) trim(pool, pool->threshold);
}

CUresult cuDeviceGetDefaultMemPool(CUmemoryPool *pool, CUdevice device) {
    ENTER();
    REQUIRE(pool, INVALID_VALUE, "the result pointer is null");
    TRY(check_device(device));
    TRY(check_pools());
    *pool = default_pool(device);
    return CUDA_SUCCESS;
}

CUresult cuMemPoolCreate(CUmemoryPool *pool, const CUmemPoolProps *properties) {
    static const CUmemPoolProps zeros;
    ENTER();
    TRY(check_pools());
    TRY(check_beside_captures(__func__));
    REQUIRE(pool && properties, INVALID_VALUE, "a pointer is null");
    REQUIRE(properties->allocType == CU_MEM_ALLOCATION_TYPE_PINNED, INVALID_VALUE,
            "allocType must be CU_MEM_ALLOCATION_TYPE_PINNED");
    REQUIRE(properties->location.type == CU_MEM_LOCATION_TYPE_DEVICE, INVALID_VALUE,
            "location.type must be CU_MEM_LOCATION_TYPE_DEVICE");
    REQUIRE(!properties->win32SecurityAttributes &&
                !memcmp(properties->reserved, zeros.reserved, sizeof zeros.reserved),
            INVALID_VALUE, "the reserved fields must be zero");
    TRY(check_device(properties->location.id));
    *pool = new_pool(properties->location.id);
    return CUDA_SUCCESS;
}

CUresult cuMemPoolSetAttribute(CUmemoryPool handle, CUmemPool_attribute attribute, void *value) {
    ENTER();
    FIND_POOL(handle);
    REQUIRE(value, INVALID_VALUE, "the value pointer is null");
    REQUIRE(attribute >= CU_MEMPOOL_ATTR_REUSE_FOLLOW_EVENT_DEPENDENCIES &&
                attribute <= CU_MEMPOOL_ATTR_RELEASE_THRESHOLD,
            INVALID_VALUE, "attribute %d cannot be set", attribute);
    if (attribute == CU_MEMPOOL_ATTR_RELEASE_THRESHOLD) pool->threshold = *(cuuint64_t *)value;
    return CUDA_SUCCESS;
}

CUresult cuMemPoolSetAccess(CUmemoryPool handle, const CUmemAccessDesc *map, size_t count) {
    ENTER();
    FIND_POOL(handle);
    TRY(check_beside_captures(__func__));
    for (const CUmemAccessDesc *entry = map; entry < map + count; entry++) {
        REQUIRE(entry->location.type == CU_MEM_LOCATION_TYPE_DEVICE, INVALID_VALUE,
                "location.type must be CU_MEM_LOCATION_TYPE_DEVICE");
        TRY(check_device(entry->location.id));
        pool->visible[entry->location.id] = entry->flags == CU_MEM_ACCESS_FLAGS_PROT_READWRITE;
    }
    return CUDA_SUCCESS;
}

CUresult cuMemPoolTrimTo(CUmemoryPool handle, size_t keep) {
    ENTER();
    FIND_POOL(handle);
    trim(pool, keep);
    return CUDA_SUCCESS;
}

static CUresult allocate_in(CUmemoryPool handle, CUdeviceptr *address, size_t size,
                            Stream *stream) {
    FIND_POOL(handle);
    if (!stream->capture) TRY(check_beside_captures(__func__));
    TRY(allocate_on(pool->device, address, size, stream->capture ? IN_GRAPH : POOLED));
    Allocation *allocation = allocation_near(*address);
    allocation->pool = pool;
    allocation->usable = false;
    allocation->held = !stream->capture;
    if (!stream->capture) pool->used += size;
    trim(pool, -1);
    return submit(stream, (Work){ALLOCATE, .to = *address}, 0);
}

CUresult cuMemAllocAsync(CUdeviceptr *address, size_t size, CUstream handle) {
    ENTER_STREAM(handle);
    TRY(check_pools());
    return allocate_in(default_pool(current_device()), address, size, stream);
}

CUresult cuMemAllocFromPoolAsync(CUdeviceptr *address, size_t size, CUmemoryPool pool,
                                 CUstream handle) {
    ENTER_STREAM(handle);
    return allocate_in(pool, address, size, stream);
}

CUresult cuMemFreeAsync(CUdeviceptr address, CUstream handle) {
    ENTER_STREAM(handle);
    TRY(check_pools());
    if (!address) return CUDA_SUCCESS;
    Allocation *allocation = allocation_near(address);
    if (stream->capture && allocation->origin != IN_GRAPH)
        return spoil_capture(stream, CUDA_ERROR_INVALID_VALUE, "it frees memory from outside");
    if (!stream->capture) {
        TRY(check_beside_captures(__func__));
        TRY(find_held(&allocation, address));
        disown(allocation);
    }
    return submit(stream, (Work){FREE, .to = address}, 0);
}
