/* What the parts of the driver share. One lock guards all of it. */
#pragma once

#pragma GCC visibility push(default)
#include <cuda.h>
#pragma GCC visibility pop

#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "kernel.h"

#define EXPORT __attribute__((visibility("default")))
#define PRINTF(n) __attribute__((format(printf, n, n + 1)))
#define COUNT(array) (sizeof(array) / sizeof(*(array)))

#define MAX_DEVICES 2
#define MAX_THREADS 1024
#define MAX_SHARED_BYTES (48 * 1024)
#define WARP 32

#define TRY(call) \
    do { \
        CUresult result_ = (call); \
        if (result_ != CUDA_SUCCESS) return result_; \
    } while (0)

/* Unless `condition` holds, report why and return CUDA_ERROR_<error>. */
#define REQUIRE(condition, error, ...) \
    do { \
        if (!(condition)) return refuse(CUDA_ERROR_##error, __func__, __VA_ARGS__); \
    } while (0)

/* Each of these holds the lock until the end of its block. */
#define LOCK() __attribute__((cleanup(unlock))) int locked_ = lock()
#define ENTER() \
    LOCK(); \
    TRY(check_initialised(__func__))
#define ENTER_CONTEXT() \
    ENTER(); \
    TRY(check_context(__func__))
/* The same, and declares `stream`, which is what `handle` names. */
#define ENTER_STREAM(handle) \
    ENTER_CONTEXT(); \
    Stream *stream; \
    TRY(find_stream(&stream, handle))

/* ---- state.c ---- */

typedef struct {
    s64 devices, driver_version, compute_capability, multiprocessors, memory_bytes, memory_pools;
    s64 backwards, global_races;
} Settings;

typedef struct {
    s64 launches, synchronisations, downloads, live_allocations, live_bytes, live_modules;
    s64 pooled_bytes;
} Counters;

extern Settings settings;
extern Counters counters;

int lock(void);
void unlock(int *);
CUresult check_initialised(const char *call);
CUresult refuse(CUresult error, const char *where, const char *format, ...) PRINTF(3);
void log_call(const char *format, ...) PRINTF(1);

/* ---- handles.c ---- */

typedef enum { DESTROYED, CONTEXT, MODULE, FUNCTION, STREAM, EVENT, POOL, GRAPH } Kind;

typedef struct {
    Kind kind;
    int device;
    void *data;
} Object;

void *new_handle(Kind kind, int device, void *data);
Object *find_object(const void *handle, Kind kind); /* NULL if stale; valid until new_handle */
void destroy_objects(int device);

/* ---- device.c, context.c ---- */

CUresult check_device(CUdevice device);
CUresult check_context(const char *call);
int current_device(void);
CUcontext context_of(int device);
bool is_broken(int device);
void break_context(int device, CUresult fault);
void mend_contexts(void);

/* ---- heap.c ---- */

/* A run of bytes that a kernel can address, in any state space. */
typedef struct {
    u64 address, size;
    u8 *bytes;
    const char *name;
} Region;

typedef enum { UNUSED, FREED, PLAIN, POOLED, IN_GRAPH, GLOBAL_VARIABLE, CONST_VARIABLE } Origin;

typedef struct Pool {
    int device;
    u64 threshold, used, reserved; /* in bytes */
    bool visible[MAX_DEVICES];
    struct Pool *next;
} Pool;

typedef struct Store Store;

typedef struct {
    Region region;
    Origin origin;
    int device;
    Pool *pool;
    bool held;   /* in the order of the host's calls: it has been allocated, and not yet freed */
    bool usable; /* the same, in the order in which the work runs */
    Store *stores; /* one for each byte, once a kernel has stored any */
} Allocation;

static inline bool contains(const Region *region, u64 address, u64 size) {
    u64 offset = address - region->address;
    return region->bytes && offset < region->size && size <= region->size - offset;
}

Allocation *allocate(int device, u64 size, Origin origin, const char *name); /* NULL if full */
void disown(Allocation *allocation);
void release(Allocation *allocation);
void release_plain_allocations(int device);
Allocation *allocation_near(u64 address); /* never NULL, but possibly UNUSED or FREED */
bool is_visible(const Allocation *allocation, int device);
bool is_host_address(const void *pointer);
const char *describe(const Region *region, u64 address);

/* ---- module.c ---- */

typedef struct {
    void *library;
    const Program *program;
    char *ptx, *ptx_path;
    u64 *addresses;        /* one for each variable */
    CUfunction *functions; /* one for each kernel */
} Module;

typedef struct {
    const Module *module;
    const Kernel *kernel;
} Function;

void unload(Module *module);

/* ---- translate.c ---- */

CUresult translate(Module *module); /* from `ptx`, fills in `library`, `program` and `ptx_path` */

/* ---- queue.c ---- */

typedef enum { NOTHING, LAUNCH, COPY, FILL, ALLOCATE, FREE } Action;

typedef struct {
    Action action;
    int device;
    u64 to, from, size; /* addresses on either side; a fill's `from` is its byte */
    Function function;
    Special shape;
    void **parameters; /* one block from malloc, which a graph keeps */
    bool in_graph;
} Work;

/* Names a piece of queued work. Later work has a greater one, and 0 is always done. */
typedef u64 Ticket;

typedef struct Graph Graph;

typedef struct Stream {
    int device;
    bool is_legacy, is_blocking;
    Ticket last;
    Graph *capture;
    struct Stream *next;
} Stream;

extern Stream *streams; /* all that there have been */

CUresult submit(Stream *stream, Work work, Ticket after);
bool is_done(Ticket ticket);
bool run_until(Ticket ticket, bool patiently); /* whether it is done; if not patient, one slice */
void run_everything(int device);               /* or that of every device, for -1 */

/* ---- stream.c, graph.c, pools.c, memory.c, launch.c, slices.c ---- */

CUresult find_stream(Stream **stream, CUstream handle);
CUresult synchronise(Stream *stream);

u64 capture_id(const Stream *stream); /* 0 if it is not capturing */
CUresult capture(Stream *stream, Work work);
CUresult spoil_capture(Stream *stream, CUresult error, const char *why);
CUresult check_beside_captures(const char *call); /* for a call that is "potentially unsafe" */
CUresult check_legacy(Stream *stream);

void trim_pools(void); /* as a synchronisation does */
void run_memory_work(const Work *work);
CUresult allocate_on(int device, CUdeviceptr *address, size_t size, Origin origin);
CUresult find_held(Allocation **allocation, CUdeviceptr address);

void start_kernel(const Work *work);
bool run_slice(void); /* returns whether the kernel is still running */
