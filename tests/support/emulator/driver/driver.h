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
    TRY(check_initialised(__func__)); \
    finish_grid()
#define ENTER_CONTEXT() \
    ENTER(); \
    TRY(check_context(__func__))
/* The same for a call that does not wait for a running kernel, unless `waits`. */
#define ENTER_BESIDE_KERNEL(waits) \
    LOCK(); \
    TRY(check_initialised(__func__)); \
    if (waits) finish_grid(); \
    TRY(check_context(__func__))

/* ---- slices.c ---- */

bool run_slice(void); /* returns whether a kernel is still running */
void finish_grid(void);

/* ---- state.c ---- */

typedef struct {
    s64 devices, driver_version, compute_capability, multiprocessors, memory_bytes, memory_pools;
    s64 backwards;
} Settings;

typedef struct {
    s64 launches, synchronisations, downloads, live_allocations, live_bytes, live_modules;
} Counters;

extern Settings settings;
extern Counters counters;

int lock(void);
void unlock(int *);
CUresult check_initialised(const char *call);
CUresult refuse(CUresult error, const char *where, const char *format, ...) PRINTF(3);
void log_call(const char *format, ...) PRINTF(1);

/* ---- handles.c ---- */

typedef enum { DESTROYED, CONTEXT, MODULE, FUNCTION, STREAM, EVENT, POOL } Kind;

typedef struct {
    Kind kind;
    int device;
    void *data;
} Object;

void *new_handle(Kind kind, int device, void *data);
Object *find_object(const void *handle, Kind kind); /* NULL if stale; valid until new_handle */
void destroy_objects(int device);

/* ---- device.c, context.c, stream.c ---- */

CUresult check_device(CUdevice device);
CUresult check_context(const char *call);
CUresult check_stream(CUstream stream);
int current_device(void);
bool is_blocking(CUstream stream); /* whether it waits for the legacy default stream */
void break_context(int device, CUresult fault);
void mend_contexts(void);

/* ---- heap.c ---- */

/* A run of bytes that a kernel can address, in any state space. */
typedef struct {
    u64 address, size;
    u8 *bytes;
    const char *name;
} Region;

typedef enum { UNUSED, FREED, PLAIN, POOLED, GLOBAL_VARIABLE, CONST_VARIABLE } Origin;

typedef struct {
    Region region;
    Origin origin;
    int device;
} Allocation;

static inline bool contains(const Region *region, u64 address, u64 size) {
    u64 offset = address - region->address;
    return region->bytes && offset < region->size && size <= region->size - offset;
}

Allocation *allocate(int device, u64 size, Origin origin, const char *name); /* NULL if full */
void release(Allocation *allocation);
void release_plain_allocations(int device);
Allocation *allocation_near(u64 address); /* never NULL, but possibly UNUSED or FREED */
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
