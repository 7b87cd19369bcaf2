/* Primary contexts, and each host thread's stack of current ones. */
#include "driver.h"

typedef struct {
    CUcontext handle;
    int references;
    CUresult fault; /* as on a GPU, a kernel's fault fails every later call */
} Context;

static Context contexts[MAX_DEVICES];
static __thread int stack[64], depth; /* of devices */

int current_device(void) { return stack[depth - 1]; }
CUcontext context_of(int device) { return contexts[device].handle; }
bool is_broken(int device) { return contexts[device].fault; }

void break_context(int device, CUresult fault) {
    if (!is_broken(device)) contexts[device].fault = fault;
}

void mend_contexts(void) {
    for (int device = 0; device < MAX_DEVICES; device++) contexts[device].fault = CUDA_SUCCESS;
}

CUresult check_context(const char *call) {
    if (depth == 0)
        return refuse(CUDA_ERROR_INVALID_CONTEXT, call, "this thread has no current context");
    const Context *context = &contexts[current_device()];
    if (context->references == 0)
        return refuse(CUDA_ERROR_CONTEXT_IS_DESTROYED, call, "the current context was released");
    return context->fault;
}

CUresult cuDevicePrimaryCtxRetain(CUcontext *handle, CUdevice device) {
    ENTER();
    REQUIRE(handle, INVALID_VALUE, "the result pointer is null");
    TRY(check_device(device));
    Context *context = &contexts[device];
    if (!context->handle) context->handle = new_handle(CONTEXT, device, NULL);
    context->references++;
    *handle = context->handle;
    return CUDA_SUCCESS;
}

CUresult cuDevicePrimaryCtxRelease_v2(CUdevice device) {
    ENTER();
    TRY(check_device(device));
    Context *context = &contexts[device];
    REQUIRE(context->references > 0, INVALID_CONTEXT, "the context is not retained");
    if (--context->references == 0) {
        run_everything(device);
        destroy_objects(device);
        release_plain_allocations(device);
        context->fault = CUDA_SUCCESS;
    }
    return CUDA_SUCCESS;
}

CUresult cuCtxPushCurrent_v2(CUcontext handle) {
    ENTER();
    const Object *context = find_object(handle, CONTEXT);
    REQUIRE(context, INVALID_CONTEXT, "%p is not a context", (void *)handle);
    REQUIRE(depth < (int)COUNT(stack), INVALID_VALUE, "%d pushes have had no pop", depth);
    stack[depth++] = context->device;
    return CUDA_SUCCESS;
}

CUresult cuCtxPopCurrent_v2(CUcontext *handle) {
    ENTER();
    REQUIRE(depth > 0, INVALID_CONTEXT, "this thread has no current context");
    if (handle) *handle = contexts[current_device()].handle;
    depth--;
    return CUDA_SUCCESS;
}

CUresult cuCtxSetCurrent(CUcontext handle) {
    ENTER();
    const Object *context = find_object(handle, CONTEXT);
    REQUIRE(context || !handle, INVALID_CONTEXT, "%p is not a context", (void *)handle);
    if (depth > 0) depth--;
    if (context) stack[depth++] = context->device;
    return CUDA_SUCCESS;
}

CUresult cuCtxGetCurrent(CUcontext *handle) {
    ENTER();
    REQUIRE(handle, INVALID_VALUE, "the result pointer is null");
    *handle = depth > 0 ? contexts[current_device()].handle : NULL;
    return CUDA_SUCCESS;
}

CUresult cuCtxGetDevice(CUdevice *device) {
    ENTER_CONTEXT();
    REQUIRE(device, INVALID_VALUE, "the result pointer is null");
    *device = current_device();
    return CUDA_SUCCESS;
}

CUresult cuCtxSynchronize(void) {
    ENTER_CONTEXT();
    for (Stream *stream = streams; stream; stream = stream->next)
        if (stream->capture && stream->device == current_device())
            return spoil_capture(stream, CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED, "the host waits");
    run_everything(current_device());
    trim_pools();
    counters.synchronisations++;
    return check_context(__func__);
}
