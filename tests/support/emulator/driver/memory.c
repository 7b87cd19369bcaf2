/* The calls that allocate, free and copy device memory. */
#include "driver.h"

/* ---- Allocation ---- */

static CUresult allocate_on(int device, CUdeviceptr *address, size_t size, Origin origin) {
    REQUIRE(address, INVALID_VALUE, "the result pointer is null");
    REQUIRE(size > 0, INVALID_VALUE, "an allocation cannot have 0 bytes");
    const Allocation *allocation = allocate(device, size, origin, "an allocation");
    if (!allocation) return CUDA_ERROR_OUT_OF_MEMORY;
    *address = allocation->region.address;
    return CUDA_SUCCESS;
}

static CUresult check_owner(CUdeviceptr address) {
    int device = allocation_near(address)->device;
    REQUIRE(device == current_device(), INVALID_CONTEXT,
            "the memory is device %d's, but device %d is current", device, current_device());
    return CUDA_SUCCESS;
}

static CUresult free_memory(CUdeviceptr address) {
    if (!address) return CUDA_SUCCESS;
    Allocation *allocation = allocation_near(address);
    bool live = allocation->origin == PLAIN || allocation->origin == POOLED;
    REQUIRE(live && allocation->region.address == address, INVALID_VALUE, "cannot free %s",
            describe(&allocation->region, address));
    TRY(check_owner(address));
    release(allocation);
    return CUDA_SUCCESS;
}

CUresult cuMemAlloc_v2(CUdeviceptr *address, size_t size) {
    ENTER_CONTEXT();
    return allocate_on(current_device(), address, size, PLAIN);
}

CUresult cuMemFree_v2(CUdeviceptr address) {
    ENTER_CONTEXT();
    return free_memory(address);
}

CUresult cuPointerGetAttribute(void *value, CUpointer_attribute attribute, CUdeviceptr address) {
    ENTER();
    REQUIRE(value, INVALID_VALUE, "the result pointer is null");
    REQUIRE(attribute == CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL, INVALID_VALUE,
            "attribute %d is not emulated", attribute);
    const Allocation *allocation = allocation_near(address);
    REQUIRE(contains(&allocation->region, address, 1), INVALID_VALUE, "asked about %s",
            describe(&allocation->region, address));
    *(int *)value = allocation->device;
    return CUDA_SUCCESS;
}

/* ---- Pools. They keep nothing back: freed memory is gone at once. ---- */

static CUresult check_pools(void) {
    REQUIRE(settings.memory_pools, NOT_SUPPORTED, "the device has no memory pools");
    return CUDA_SUCCESS;
}

static CUresult check_pool(CUmemoryPool pool) {
    REQUIRE(find_object(pool, POOL), INVALID_VALUE, "%p is not a memory pool", (void *)pool);
    return CUDA_SUCCESS;
}

CUresult cuDeviceGetDefaultMemPool(CUmemoryPool *pool, CUdevice device) {
    static CUmemoryPool defaults[MAX_DEVICES];
    ENTER();
    REQUIRE(pool, INVALID_VALUE, "the result pointer is null");
    TRY(check_device(device));
    TRY(check_pools());
    if (!defaults[device]) defaults[device] = new_handle(POOL, device, NULL);
    *pool = defaults[device];
    return CUDA_SUCCESS;
}

CUresult cuMemPoolCreate(CUmemoryPool *pool, const CUmemPoolProps *properties) {
    static const CUmemPoolProps zeros;
    ENTER();
    TRY(check_pools());
    REQUIRE(pool && properties, INVALID_VALUE, "a pointer is null");
    REQUIRE(properties->allocType == CU_MEM_ALLOCATION_TYPE_PINNED, INVALID_VALUE,
            "allocType must be CU_MEM_ALLOCATION_TYPE_PINNED");
    REQUIRE(properties->location.type == CU_MEM_LOCATION_TYPE_DEVICE, INVALID_VALUE,
            "location.type must be CU_MEM_LOCATION_TYPE_DEVICE");
    REQUIRE(!properties->win32SecurityAttributes &&
                !memcmp(properties->reserved, zeros.reserved, sizeof zeros.reserved),
            INVALID_VALUE, "the reserved fields must be zero");
    TRY(check_device(properties->location.id));
    *pool = new_handle(POOL, properties->location.id, NULL);
    return CUDA_SUCCESS;
}

CUresult cuMemPoolSetAttribute(CUmemoryPool pool, CUmemPool_attribute attribute, void *value) {
    ENTER();
    TRY(check_pool(pool));
    REQUIRE(value, INVALID_VALUE, "the value pointer is null");
    REQUIRE(attribute >= CU_MEMPOOL_ATTR_REUSE_FOLLOW_EVENT_DEPENDENCIES &&
                attribute <= CU_MEMPOOL_ATTR_RELEASE_THRESHOLD,
            INVALID_VALUE, "attribute %d cannot be set", attribute);
    return CUDA_SUCCESS;
}

CUresult cuMemPoolTrimTo(CUmemoryPool pool, size_t keep __attribute__((unused))) {
    ENTER();
    return check_pool(pool);
}

CUresult cuMemAllocAsync(CUdeviceptr *address, size_t size, CUstream stream) {
    ENTER_CONTEXT();
    TRY(check_pools());
    TRY(check_stream(stream));
    return allocate_on(current_device(), address, size, POOLED);
}

CUresult cuMemAllocFromPoolAsync(CUdeviceptr *address, size_t size, CUmemoryPool pool,
                                 CUstream stream) {
    ENTER_CONTEXT();
    TRY(check_pool(pool));
    TRY(check_stream(stream));
    return allocate_on(find_object(pool, POOL)->device, address, size, POOLED);
}

CUresult cuMemFreeAsync(CUdeviceptr address, CUstream stream) {
    ENTER_CONTEXT();
    TRY(check_pools());
    TRY(check_stream(stream));
    return free_memory(address);
}

/* ---- Copies ---- */

static CUresult device_bytes(u8 **bytes, CUdeviceptr address, size_t size) {
    const Region *region = &allocation_near(address)->region;
    REQUIRE(contains(region, address, size), INVALID_VALUE, "cannot reach %zu bytes at %s", size,
            describe(region, address));
    *bytes = region->bytes + (address - region->address);
    return CUDA_SUCCESS;
}

static CUresult own_bytes(u8 **bytes, CUdeviceptr address, size_t size) {
    TRY(device_bytes(bytes, address, size));
    return check_owner(address);
}

static CUresult check_host(const void *pointer) {
    REQUIRE(is_host_address(pointer), INVALID_VALUE, "%p is not a host address", pointer);
    return CUDA_SUCCESS;
}

static CUresult upload(CUdeviceptr to, const void *from, size_t size) {
    u8 *bytes = NULL;
    if (size == 0) return CUDA_SUCCESS;
    TRY(own_bytes(&bytes, to, size));
    TRY(check_host(from));
    memcpy(bytes, from, size);
    return CUDA_SUCCESS;
}

static CUresult download(void *to, CUdeviceptr from, size_t size) {
    u8 *bytes = NULL;
    if (size == 0) return CUDA_SUCCESS;
    TRY(own_bytes(&bytes, from, size));
    TRY(check_host(to));
    memcpy(to, bytes, size);
    counters.downloads++;
    return CUDA_SUCCESS;
}

CUresult cuMemcpyHtoD_v2(CUdeviceptr to, const void *from, size_t size) {
    ENTER_CONTEXT();
    counters.synchronisations++;
    return upload(to, from, size);
}

CUresult cuMemcpyDtoH_v2(void *to, CUdeviceptr from, size_t size) {
    ENTER_CONTEXT();
    counters.synchronisations++;
    return download(to, from, size);
}

CUresult cuMemcpyHtoDAsync_v2(CUdeviceptr to, const void *from, size_t size, CUstream stream) {
    ENTER_BESIDE_KERNEL(is_blocking(stream));
    TRY(check_stream(stream));
    return upload(to, from, size);
}

CUresult cuMemcpyDtoHAsync_v2(void *to, CUdeviceptr from, size_t size, CUstream stream) {
    ENTER_CONTEXT();
    TRY(check_stream(stream));
    return download(to, from, size);
}

/* This alone may cross between devices. */
CUresult cuMemcpyDtoDAsync_v2(CUdeviceptr to, CUdeviceptr from, size_t size, CUstream stream) {
    u8 *target = NULL, *source = NULL;
    ENTER_CONTEXT();
    TRY(check_stream(stream));
    if (size == 0) return CUDA_SUCCESS;
    TRY(device_bytes(&target, to, size));
    TRY(device_bytes(&source, from, size));
    if (allocation_near(from)->device != current_device()) TRY(check_owner(to));
    REQUIRE(to + size <= from || from + size <= to, INVALID_VALUE, "the two ranges overlap");
    memcpy(target, source, size);
    return CUDA_SUCCESS;
}

CUresult cuMemsetD8Async(CUdeviceptr to, unsigned char value, size_t size, CUstream stream) {
    u8 *bytes = NULL;
    ENTER_CONTEXT();
    TRY(check_stream(stream));
    if (size == 0) return CUDA_SUCCESS;
    TRY(own_bytes(&bytes, to, size));
    memset(bytes, value, size);
    return CUDA_SUCCESS;
}
