#ifndef OPKILN_ABI_1
#define OPKILN_ABI_1

#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>

/* Each op's plain function takes C-contiguous tensors, then the sizes that they name, then its
   results. It returns 0, or else a status, and writes the cause to `error` unless that is NULL.
   A result must overlap no argument. Where a result's size depends on the data, the function
   writes its shape and gives memory that the caller must free(). It writes to each argument that
   is not const, and fails if that overlaps another. */

typedef struct { char message[512]; } opkiln_error;
typedef struct { float real, imag; } opkiln_c64;
typedef struct { double real, imag; } opkiln_c128;

/* Beneath those functions is the ABI, which also takes strides, an allocator and a thread pool. */

typedef struct {
    void *data;
    const int64_t *shape;
    const int64_t *strides; /* in bytes */
    int32_t rank;           /* 0 for a scalar, whose value is at data */
    int32_t dtype;          /* 256 * bits + DLPack's code: 0 int, 1 uint, 2 float, 4 bfloat,
                               5 complex, 6 bool */
} opkiln_tensor;

typedef void opkiln_task(void *data, int64_t index, int64_t count);

typedef struct opkiln_context opkiln_context;
struct opkiln_context {
    int32_t version;   /* 2; later versions only add fields at the end */
    int32_t cpu_level; /* the highest x86-64 level to use, or 0 for the CPU's own */
    /* Scratch memory, or NULL. The op releases all of it before it returns. */
    void *(*allocate)(opkiln_context *, int64_t bytes);
    void (*release)(opkiln_context *, void *);
    /* C-contiguous memory for result number `index` that overlaps no argument, or NULL.
       It stays the caller's, after an error too. */
    void *(*allocate_result)(opkiln_context *, int32_t index, int32_t dtype, int32_t rank,
                             const int64_t *shape);
    /* Runs task(data, i, count) for each i below count, on any threads and in any order,
       and returns when all have. A plain loop will do. */
    void (*parallel_for)(opkiln_context *, opkiln_task *task, void *data, int64_t count);
    const char *message; /* set when the status is not 0; points into the library or at text */
    char text[512];
    void *stream;   /* CUDA only: the CUstream to queue work on */
    int32_t device; /* CUDA only: the device whose primary context is current */
    /* Since version 2. Set `stop` from any thread or signal handler, and leave it set: the op soon
       returns status 8. Unless `poll` is NULL, long work calls it often, on any of its threads. */
    volatile int32_t stop;
    void (*poll)(opkiln_context *);
    int32_t threads; /* how many parallel_for has, or 0 if unknown; no result depends on it */
    /* Usually 0. Otherwise the op may use non-temporal stores, and you issue the fence. */
    int32_t uncached;
    /* Since version 3, and may be NULL. Asks for zeros in all of a big block from either allocator,
       as by dropping its pages. If it returns 0, the op writes them itself. */
    int32_t (*clear)(opkiln_context *, void *, int64_t bytes);
};

/* The rest serves the plain functions. */

typedef struct {
    void *data;
    int64_t *shape; /* if set, data comes from malloc */
} opkiln_result;

typedef struct {
    opkiln_context context;
    opkiln_result *results;
} opkiln_call;

/* `layout` holds the shape, and has room for the strides after it. */
static inline opkiln_tensor opkiln_dense(const void *data, int32_t dtype, int32_t rank,
                                         int64_t *layout) {
    opkiln_tensor tensor = {(void *)(uintptr_t)data, layout, layout + rank, rank, dtype};
    uint64_t stride = (uint64_t)dtype >> 11;
    while (rank--) {
        layout[tensor.rank + rank] = (int64_t)stride;
        stride *= (uint64_t)layout[rank];
    }
    return tensor;
}

static inline void *opkiln_place_result(opkiln_context *context, int32_t index, int32_t dtype,
                                        int32_t rank, const int64_t *shape) {
    opkiln_result *result = ((opkiln_call *)context)->results + index;
    size_t bytes = (size_t)dtype >> 11;
    while (rank--) {
        bytes *= (size_t)shape[rank];
        if (result->shape) result->shape[rank] = shape[rank];
    }
    if (result->shape) result->data = malloc(bytes ? bytes : 1);
    return bytes || result->data ? result->data : (void *)context;
}

static inline int32_t opkiln_run(int32_t (*op)(opkiln_context *, const opkiln_tensor *),
                                 void (*defaults)(opkiln_context *), const opkiln_tensor *arguments,
                                 opkiln_result *results, int32_t count, opkiln_error *error) {
    opkiln_call call;
    int32_t status;
    defaults(&call.context);
    call.context.allocate_result = opkiln_place_result;
    call.results = results;
    status = op(&call.context, arguments);
    if (status && error) snprintf(error->message, sizeof error->message, "%s", call.context.message);
    while (status && count--) {
        if (results[count].shape) free(results[count].data), results[count].data = NULL;
    }
    return status;
}

#endif
