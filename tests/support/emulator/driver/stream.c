/* Streams and events. */
#include "driver.h"

#define QUERIES_IN_VAIN 64 /* an event is late for so many, so that polling one still ends */

typedef struct {
    Ticket ticket;
    u64 capture; /* the id of the one that it was recorded in */
    int queries;
} Event;

static Stream *new_stream(bool is_legacy, bool is_blocking) {
    Stream *stream = malloc(sizeof *stream);
    *stream = (Stream){current_device(), is_legacy, is_blocking, .next = streams};
    return streams = stream;
}

CUresult find_stream(Stream **stream, CUstream handle) {
    static Stream *legacy[MAX_DEVICES];
    static __thread Stream *per_thread[MAX_DEVICES];
    if (!handle || handle == CU_STREAM_LEGACY || handle == CU_STREAM_PER_THREAD) {
        bool is_legacy = handle != CU_STREAM_PER_THREAD;
        Stream **kept = &(is_legacy ? legacy : per_thread)[current_device()];
        *stream = *kept = *kept ? *kept : new_stream(is_legacy, true);
        return CUDA_SUCCESS;
    }
    const Object *object = find_object(handle, STREAM);
    REQUIRE(object, INVALID_HANDLE, "%p is not a live stream", (void *)handle);
    REQUIRE(object->device == current_device(), INVALID_HANDLE,
            "the stream is device %d's, but device %d is current", object->device,
            current_device());
    *stream = object->data;
    return CUDA_SUCCESS;
}

CUresult cuStreamCreate(CUstream *handle, unsigned flags) {
    ENTER_CONTEXT();
    REQUIRE(handle, INVALID_VALUE, "the result pointer is null");
    REQUIRE(flags <= CU_STREAM_NON_BLOCKING, INVALID_VALUE, "unknown flags %#x", flags);
    Stream *stream = new_stream(false, flags != CU_STREAM_NON_BLOCKING);
    *handle = new_handle(STREAM, stream->device, stream);
    return CUDA_SUCCESS;
}

CUresult cuStreamDestroy_v2(CUstream handle) {
    ENTER_CONTEXT();
    Object *stream = find_object(handle, STREAM);
    REQUIRE(stream, INVALID_HANDLE, "%p is not a live stream", (void *)handle);
    stream->kind = DESTROYED;
    return CUDA_SUCCESS;
}

CUresult cuStreamGetCtx(CUstream handle, CUcontext *context) {
    ENTER();
    const Object *stream = find_object(handle, STREAM);
    REQUIRE(stream, INVALID_HANDLE, "%p is not a live stream", (void *)handle);
    *context = context_of(stream->device);
    return CUDA_SUCCESS;
}

static CUresult wait_for(Stream *stream, bool patiently) {
    if (stream->capture)
        return spoil_capture(stream, CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED, "the host waits");
    TRY(check_beside_captures(__func__));
    if (stream->is_blocking) TRY(submit(stream, (Work){0}, 0));
    if (!run_until(stream->last, patiently)) return CUDA_ERROR_NOT_READY;
    counters.synchronisations++;
    return check_context(__func__);
}

CUresult synchronise(Stream *stream) { return wait_for(stream, true); }

CUresult cuStreamQuery(CUstream handle) {
    ENTER_STREAM(handle);
    return wait_for(stream, false);
}

CUresult cuStreamSynchronize(CUstream handle) {
    ENTER_STREAM(handle);
    TRY(synchronise(stream));
    trim_pools();
    return CUDA_SUCCESS;
}

#define FIND_EVENT(handle) \
    Object *object = find_object(handle, EVENT); \
    REQUIRE(object, INVALID_HANDLE, "%p is not a live event", (void *)handle); \
    Event *event = object->data

CUresult cuEventCreate(CUevent *handle, unsigned flags) {
    ENTER_CONTEXT();
    REQUIRE(handle, INVALID_VALUE, "the result pointer is null");
    REQUIRE(!(flags & ~(CU_EVENT_BLOCKING_SYNC | CU_EVENT_DISABLE_TIMING)), INVALID_VALUE,
            "unknown flags %#x", flags);
    *handle = new_handle(EVENT, current_device(), calloc(1, sizeof(Event)));
    return CUDA_SUCCESS;
}

CUresult cuEventRecord(CUevent handle, CUstream stream_handle) {
    ENTER_STREAM(stream_handle);
    FIND_EVENT(handle);
    REQUIRE(object->device == current_device(), INVALID_HANDLE,
            "the event is device %d's, but the stream is device %d's", object->device,
            current_device());
    TRY(submit(stream, (Work){0}, 0));
    *event = (Event){stream->last, capture_id(stream), 0};
    log_call("record %lu %lu", (u64)stream_handle, (u64)handle);
    return CUDA_SUCCESS;
}

CUresult cuStreamWaitEvent(CUstream stream_handle, CUevent handle, unsigned flags) {
    ENTER_STREAM(stream_handle);
    FIND_EVENT(handle);
    REQUIRE(flags == CU_EVENT_WAIT_DEFAULT, INVALID_VALUE, "unknown flags %#x", flags);
    if (stream->capture && event->capture != capture_id(stream))
        return spoil_capture(stream, CUDA_ERROR_STREAM_CAPTURE_ISOLATION, "it waits for outside");
    REQUIRE(stream->capture || !event->capture, NOT_SUPPORTED, "no stream can join a capture");
    log_call("wait %lu %lu", (u64)stream_handle, (u64)handle);
    return submit(stream, (Work){0}, event->ticket);
}

CUresult cuEventQuery(CUevent handle) {
    ENTER_CONTEXT();
    FIND_EVENT(handle);
    REQUIRE(!event->capture, CAPTURED_EVENT, "the event was recorded in a capture");
    TRY(check_beside_captures(__func__));
    if (++event->queries > QUERIES_IN_VAIN) run_until(event->ticket, false);
    return is_done(event->ticket) ? CUDA_SUCCESS : CUDA_ERROR_NOT_READY;
}

CUresult cuEventDestroy_v2(CUevent handle) {
    ENTER_CONTEXT();
    FIND_EVENT(handle);
    free(event);
    object->kind = DESTROYED;
    return CUDA_SUCCESS;
}
