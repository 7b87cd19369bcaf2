/* Streams and events. Work is done by the time that its call returns, but for a kernel in
 * slices.c, so most of these calls only check their arguments and leave a record. */
#include "driver.h"

CUresult check_stream(CUstream handle) {
    if (!handle || handle == CU_STREAM_LEGACY || handle == CU_STREAM_PER_THREAD)
        return CUDA_SUCCESS;
    const Object *stream = find_object(handle, STREAM);
    REQUIRE(stream, INVALID_HANDLE, "%p is not a live stream", (void *)handle);
    REQUIRE(stream->device == current_device(), INVALID_HANDLE,
            "the stream is device %d's, but device %d is current", stream->device,
            current_device());
    return CUDA_SUCCESS;
}

bool is_blocking(CUstream handle) {
    const Object *stream = find_object(handle, STREAM);
    return !stream || (u64)stream->data != CU_STREAM_NON_BLOCKING;
}

CUresult cuStreamCreate(CUstream *handle, unsigned flags) {
    ENTER_BESIDE_KERNEL(false);
    REQUIRE(handle, INVALID_VALUE, "the result pointer is null");
    REQUIRE(flags <= CU_STREAM_NON_BLOCKING, INVALID_VALUE, "unknown flags %#x", flags);
    *handle = new_handle(STREAM, current_device(), (void *)(u64)flags);
    return CUDA_SUCCESS;
}

CUresult cuStreamDestroy_v2(CUstream handle) {
    ENTER_BESIDE_KERNEL(false);
    Object *stream = find_object(handle, STREAM);
    REQUIRE(stream, INVALID_HANDLE, "%p is not a live stream", (void *)handle);
    stream->kind = DESTROYED;
    return CUDA_SUCCESS;
}

CUresult cuStreamQuery(CUstream stream) {
    ENTER_BESIDE_KERNEL(false);
    TRY(check_stream(stream));
    if (run_slice()) return CUDA_ERROR_NOT_READY;
    counters.synchronisations++;
    return check_context(__func__);
}

CUresult cuStreamSynchronize(CUstream stream) {
    ENTER_BESIDE_KERNEL(is_blocking(stream));
    TRY(check_stream(stream));
    counters.synchronisations++;
    return CUDA_SUCCESS;
}

CUresult cuStreamWaitEvent(CUstream stream, CUevent event, unsigned flags) {
    ENTER_CONTEXT();
    TRY(check_stream(stream));
    REQUIRE(find_object(event, EVENT), INVALID_HANDLE, "%p is not a live event", (void *)event);
    REQUIRE(flags == CU_EVENT_WAIT_DEFAULT, INVALID_VALUE, "unknown flags %#x", flags);
    log_call("wait %lu %lu", (u64)stream, (u64)event);
    return CUDA_SUCCESS;
}

CUresult cuEventCreate(CUevent *handle, unsigned flags) {
    ENTER_CONTEXT();
    REQUIRE(handle, INVALID_VALUE, "the result pointer is null");
    REQUIRE(!(flags & ~(CU_EVENT_BLOCKING_SYNC | CU_EVENT_DISABLE_TIMING)), INVALID_VALUE,
            "unknown flags %#x", flags);
    *handle = new_handle(EVENT, current_device(), NULL);
    return CUDA_SUCCESS;
}

CUresult cuEventRecord(CUevent handle, CUstream stream) {
    ENTER_CONTEXT();
    TRY(check_stream(stream));
    const Object *event = find_object(handle, EVENT);
    REQUIRE(event, INVALID_HANDLE, "%p is not a live event", (void *)handle);
    REQUIRE(event->device == current_device(), INVALID_HANDLE,
            "the event is device %d's, but the stream is device %d's", event->device,
            current_device());
    log_call("record %lu %lu", (u64)stream, (u64)handle);
    return CUDA_SUCCESS;
}

CUresult cuEventDestroy_v2(CUevent handle) {
    ENTER_CONTEXT();
    Object *event = find_object(handle, EVENT);
    REQUIRE(event, INVALID_HANDLE, "%p is not a live event", (void *)handle);
    event->kind = DESTROYED;
    return CUDA_SUCCESS;
}
