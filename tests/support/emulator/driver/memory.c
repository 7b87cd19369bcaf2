/* The calls that allocate, free and copy device memory. */
#include "driver.h"

/* ---- Allocation ---- */

CUresult allocate_on(int device, CUdeviceptr *address, size_t size, Origin origin) {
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

CUresult find_held(Allocation **found, CUdeviceptr address) {
    Allocation *allocation = *found = allocation_near(address);
    REQUIRE(allocation->held && allocation->region.address == address, INVALID_VALUE,
            "cannot free %s, or it has been freed", describe(&allocation->region, address));
    return check_owner(address);
}

CUresult cuMemAlloc_v2(CUdeviceptr *address, size_t size) {
    ENTER_CONTEXT();
    TRY(check_beside_captures(__func__));
    return allocate_on(current_device(), address, size, PLAIN);
}

/* It does not wait for the work that uses the memory, so that a test can free too soon. */
CUresult cuMemFree_v2(CUdeviceptr address) {
    Allocation *allocation;
    ENTER_CONTEXT();
    if (!address) return CUDA_SUCCESS;
    TRY(check_beside_captures(__func__));
    TRY(find_held(&allocation, address));
    release(allocation);
    return CUDA_SUCCESS;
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

/* ---- Copies. Host memory is read and written late, as if it were pinned. ---- */

static CUresult check_range(CUdeviceptr address, size_t size) {
    const Region *region = &allocation_near(address)->region;
    REQUIRE(contains(region, address, size), INVALID_VALUE, "cannot reach %zu bytes at %s", size,
            describe(region, address));
    return CUDA_SUCCESS;
}

static CUresult check_copy(CUdeviceptr address, const void *host, size_t size) {
    TRY(check_range(address, size));
    TRY(check_owner(address));
    REQUIRE(is_host_address(host), INVALID_VALUE, "%p is not a host address", host);
    return CUDA_SUCCESS;
}

static CUresult upload(Stream *stream, CUdeviceptr to, const void *from, size_t size) {
    if (size == 0) return CUDA_SUCCESS;
    TRY(check_copy(to, from, size));
    return submit(stream, (Work){COPY, .to = to, .from = (u64)from, .size = size}, 0);
}

static CUresult download(Stream *stream, void *to, CUdeviceptr from, size_t size) {
    if (size == 0) return CUDA_SUCCESS;
    TRY(check_copy(from, to, size));
    counters.downloads++;
    return submit(stream, (Work){COPY, .to = (u64)to, .from = from, .size = size}, 0);
}

static CUresult copy(Stream *stream, CUdeviceptr to, CUdeviceptr from, size_t size) {
    if (size == 0) return CUDA_SUCCESS;
    TRY(check_range(to, size));
    TRY(check_range(from, size));
    REQUIRE(to + size <= from || from + size <= to, INVALID_VALUE, "the two ranges overlap");
    return submit(stream, (Work){COPY, .to = to, .from = from, .size = size}, 0);
}

CUresult cuMemcpyHtoD_v2(CUdeviceptr to, const void *from, size_t size) {
    ENTER_STREAM(NULL);
    TRY(upload(stream, to, from, size));
    return synchronise(stream);
}

CUresult cuMemcpyDtoH_v2(void *to, CUdeviceptr from, size_t size) {
    ENTER_STREAM(NULL);
    TRY(download(stream, to, from, size));
    return synchronise(stream);
}

CUresult cuMemcpyHtoDAsync_v2(CUdeviceptr to, const void *from, size_t size, CUstream handle) {
    ENTER_STREAM(handle);
    return upload(stream, to, from, size);
}

CUresult cuMemcpyDtoHAsync_v2(void *to, CUdeviceptr from, size_t size, CUstream handle) {
    ENTER_STREAM(handle);
    return download(stream, to, from, size);
}

CUresult cuMemcpyDtoDAsync_v2(CUdeviceptr to, CUdeviceptr from, size_t size, CUstream handle) {
    ENTER_STREAM(handle);
    if (size && allocation_near(from)->device != current_device()) TRY(check_owner(to));
    return copy(stream, to, from, size);
}

CUresult cuMemcpyPeerAsync(CUdeviceptr to, CUcontext to_context, CUdeviceptr from,
                           CUcontext from_context, size_t size, CUstream handle) {
    ENTER_STREAM(handle);
    REQUIRE(to_context == context_of(allocation_near(to)->device) &&
                from_context == context_of(allocation_near(from)->device),
            INVALID_CONTEXT, "the contexts are not those of the memory");
    return copy(stream, to, from, size);
}

CUresult cuMemsetD8Async(CUdeviceptr to, unsigned char value, size_t size, CUstream handle) {
    ENTER_STREAM(handle);
    if (size == 0) return CUDA_SUCCESS;
    TRY(check_range(to, size));
    TRY(check_owner(to));
    return submit(stream, (Work){FILL, .to = to, .from = value, .size = size}, 0);
}

/* ---- When that work runs ---- */

/* Or NULL, and the context fails, if the memory is not allocated at this moment. */
static u8 *bytes_at(u64 address, int device) {
    if (is_host_address((void *)address)) return (u8 *)address;
    const Allocation *allocation = allocation_near(address);
    const Region *region = &allocation->region;
    if (allocation->usable) return region->bytes + (address - region->address);
    break_context(device, refuse(CUDA_ERROR_ILLEGAL_ADDRESS, "a copy", "use after free at %s",
                                 describe(region, address)));
    return NULL;
}

void run_memory_work(const Work *work) {
    Allocation *allocation = allocation_near(work->to);
    if (work->action == ALLOCATE) allocation->usable = allocation->region.bytes;
    if (work->action == FREE) release(allocation);
    if (work->action != COPY && work->action != FILL) return;
    u8 *to = bytes_at(work->to, work->device);
    const u8 *from = work->action == COPY ? bytes_at(work->from, work->device) : NULL;
    if (to && from) memcpy(to, from, work->size);
    if (to && !from) memset(to, work->action == FILL ? work->from : POISON, work->size);
}
