/* Graphs, which only the capture of one stream can make. */
#include <pthread.h>

#include "driver.h"

struct Graph {
    u64 id;
    CUstreamCaptureMode mode;
    pthread_t thread;
    bool is_spoilt, frees_on_launch;
    Work *nodes;
    int count;
};

static __thread CUstreamCaptureMode thread_mode = CU_STREAM_CAPTURE_MODE_GLOBAL;

u64 capture_id(const Stream *stream) { return stream->capture ? stream->capture->id : 0; }

CUresult capture(Stream *stream, Work work) {
    Graph *graph = stream->capture;
    REQUIRE(!graph->is_spoilt, STREAM_CAPTURE_INVALIDATED, "the capture has failed");
    work.in_graph = true;
    graph->nodes = realloc(graph->nodes, (graph->count + 1) * sizeof work);
    graph->nodes[graph->count++] = work;
    return CUDA_SUCCESS;
}

CUresult spoil_capture(Stream *stream, CUresult error, const char *why) {
    stream->capture->is_spoilt = true;
    return refuse(error, "a capture", "%s", why);
}

CUresult check_beside_captures(const char *call) {
    if (thread_mode == CU_STREAM_CAPTURE_MODE_RELAXED) return CUDA_SUCCESS;
    for (Stream *stream = streams; stream; stream = stream->next) {
        const Graph *graph = stream->capture;
        if (!graph || graph->mode == CU_STREAM_CAPTURE_MODE_RELAXED) continue;
        bool are_global = graph->mode == CU_STREAM_CAPTURE_MODE_GLOBAL && graph->mode == thread_mode;
        if (are_global || pthread_equal(graph->thread, pthread_self()))
            return spoil_capture(stream, CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED, call);
    }
    return CUDA_SUCCESS;
}

/* A capturing stream that `stream` would wait for, by being the legacy one. */
static Stream *implied_capture(const Stream *stream) {
    for (Stream *other = streams; other && stream->is_legacy; other = other->next)
        if (other->capture && other->is_blocking && other->device == stream->device) return other;
    return NULL;
}

CUresult check_legacy(Stream *stream) {
    Stream *other = implied_capture(stream);
    if (!other) return CUDA_SUCCESS;
    return spoil_capture(other, CUDA_ERROR_STREAM_CAPTURE_IMPLICIT, "the legacy stream is used");
}

CUresult cuThreadExchangeStreamCaptureMode(CUstreamCaptureMode *mode) {
    ENTER();
    REQUIRE(mode && *mode <= CU_STREAM_CAPTURE_MODE_RELAXED, INVALID_VALUE, "no such mode");
    CUstreamCaptureMode before = thread_mode;
    thread_mode = *mode;
    *mode = before;
    return CUDA_SUCCESS;
}

CUresult cuStreamBeginCapture_v2(CUstream handle, CUstreamCaptureMode mode) {
    static u64 captures;
    ENTER_STREAM(handle);
    REQUIRE(!stream->is_legacy && !stream->capture, STREAM_CAPTURE_UNSUPPORTED,
            "the stream is the legacy one, or is capturing already");
    stream->capture = malloc(sizeof(Graph));
    *stream->capture = (Graph){.id = ++captures, .mode = mode, .thread = pthread_self()};
    return CUDA_SUCCESS;
}

CUresult cuStreamGetCaptureInfo_v3(CUstream handle, CUstreamCaptureStatus *status, cuuint64_t *id,
                                   CUgraph *graph, const CUgraphNode **nodes,
                                   const CUgraphEdgeData **edges, size_t *count) {
    ENTER_STREAM(handle);
    REQUIRE(status, INVALID_VALUE, "the result pointer is null");
    REQUIRE(!graph && !nodes && !edges && !count, NOT_SUPPORTED, "only the id is emulated");
    if (implied_capture(stream)) return CUDA_ERROR_STREAM_CAPTURE_IMPLICIT;
    *status = !stream->capture             ? CU_STREAM_CAPTURE_STATUS_NONE
              : stream->capture->is_spoilt ? CU_STREAM_CAPTURE_STATUS_INVALIDATED
                                           : CU_STREAM_CAPTURE_STATUS_ACTIVE;
    if (id && *status == CU_STREAM_CAPTURE_STATUS_ACTIVE) *id = capture_id(stream);
    return CUDA_SUCCESS;
}

CUresult cuStreamEndCapture(CUstream handle, CUgraph *result) {
    ENTER_STREAM(handle);
    Graph *graph = stream->capture;
    REQUIRE(graph, INVALID_VALUE, "the stream is not capturing");
    stream->capture = NULL;
    REQUIRE(!graph->is_spoilt, STREAM_CAPTURE_INVALIDATED, "the capture has failed");
    *result = new_handle(GRAPH, stream->device, graph);
    return CUDA_SUCCESS;
}

CUresult cuGraphInstantiateWithFlags(CUgraphExec *result, CUgraph handle,
                                     unsigned long long flags) {
    ENTER_CONTEXT();
    const Object *object = find_object(handle, GRAPH);
    REQUIRE(object, INVALID_VALUE, "%p is not a graph", (void *)handle);
    Graph *graph = object->data;
    graph->frees_on_launch = flags & CUDA_GRAPH_INSTANTIATE_FLAG_AUTO_FREE_ON_LAUNCH;
    *result = (CUgraphExec)handle;
    return CUDA_SUCCESS;
}

CUresult cuGraphLaunch(CUgraphExec handle, CUstream stream_handle) {
    ENTER_STREAM(stream_handle);
    const Object *object = find_object(handle, GRAPH);
    REQUIRE(object, INVALID_VALUE, "%p is not a graph", (void *)handle);
    const Graph *graph = object->data;
    for (const Work *node = graph->nodes; node < graph->nodes + graph->count; node++) {
        if (node->action == ALLOCATE || node->action == FREE) {
            Allocation *allocation = allocation_near(node->to);
            REQUIRE(node->action == FREE || !allocation->held || graph->frees_on_launch,
                    INVALID_VALUE, "the last launch's memory has not been freed");
            allocation->held = node->action == ALLOCATE;
        }
        TRY(submit(stream, *node, 0));
    }
    return CUDA_SUCCESS;
}
