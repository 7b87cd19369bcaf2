/* cuLaunchKernel: its checks, and the report of a kernel's fault. */
#include "execution.h"

Launch launch;
Special emu_special;
const u64 *emu_addresses;

static CUresult check_shape(const Kernel *kernel, const u32 *grid, const u32 *block) {
    static const u32 max_grid[] = {0x7FFFFFFF, 65535, 65535}, max_block[] = {1024, 1024, 64};
    for (int axis = 0; axis < 3; axis++) {
        char letter = "xyz"[axis];
        u32 required = kernel->required_block[axis];
        REQUIRE(grid[axis] >= 1 && grid[axis] <= max_grid[axis], INVALID_VALUE,
                "%s: grid %c is %u, outside 1 to %u", kernel->name, letter, grid[axis],
                max_grid[axis]);
        REQUIRE(block[axis] >= 1 && block[axis] <= max_block[axis], INVALID_VALUE,
                "%s: block %c is %u, outside 1 to %u", kernel->name, letter, block[axis],
                max_block[axis]);
        REQUIRE(!required || block[axis] == required, INVALID_VALUE,
                "%s: block %c is %u, but must be %u", kernel->name, letter, block[axis], required);
    }
    u32 threads = block[0] * block[1] * block[2];
    REQUIRE(threads <= kernel->max_threads, INVALID_VALUE,
            "%s: a block has %u threads, above the limit of %u", kernel->name, threads,
            kernel->max_threads);
    return CUDA_SUCCESS;
}

/* In one block: the pointers, and then the values. */
static void **copy_parameters(const Kernel *kernel, void **parameters) {
    size_t used = kernel->parameter_count * sizeof(void *), size = used;
    for (u32 i = 0; i < kernel->parameter_count; i++) size += kernel->parameter_sizes[i];
    void **copies = malloc(size + 1);
    for (u32 i = 0; i < kernel->parameter_count; used += kernel->parameter_sizes[i++])
        copies[i] = memcpy((u8 *)copies + used, parameters[i], kernel->parameter_sizes[i]);
    return copies;
}

CUresult cuLaunchKernel(CUfunction handle, unsigned grid_x, unsigned grid_y, unsigned grid_z,
                        unsigned block_x, unsigned block_y, unsigned block_z,
                        unsigned dynamic_bytes, CUstream stream_handle, void **parameters,
                        void **extra) {
    ENTER_STREAM(stream_handle);
    const Object *object = find_object(handle, FUNCTION);
    REQUIRE(object, INVALID_HANDLE, "%p is not a loaded function", (void *)handle);
    const Function *function = object->data;
    const Kernel *kernel = function->kernel;
    REQUIRE(object->device == current_device(), INVALID_HANDLE,
            "%s was loaded on device %d, but device %d is current", kernel->name, object->device,
            current_device());

    Special shape = {
        .nctaid = {grid_x, grid_y, grid_z},
        .ntid = {block_x, block_y, block_z},
        .dynamic_smem_size = dynamic_bytes,
    };
    TRY(check_shape(kernel, shape.nctaid, shape.ntid));
    u64 shared = shared_bytes_needed(function) + dynamic_bytes;
    REQUIRE(shared <= MAX_SHARED_BYTES, INVALID_VALUE, "%s: %lu bytes of shared memory exceed %d",
            kernel->name, shared, MAX_SHARED_BYTES);
    REQUIRE(!extra, NOT_SUPPORTED, "`extra` is not emulated: use kernelParams");
    for (u32 i = 0; i < kernel->parameter_count; i++)
        REQUIRE(parameters && is_host_address(parameters[i]), INVALID_VALUE,
                "%s: kernelParams[%u] must point to the argument", kernel->name, i);

    counters.launches++;
    log_call("launch %lu %s", (u64)stream_handle, kernel->name);
    Work work = {LAUNCH, .function = *function, .shape = shape};
    work.parameters = copy_parameters(kernel, parameters);
    return submit(stream, work, 0);
}

void start_kernel(const Work *work) {
    launch.function = work->function;
    launch.parameters = work->parameters;
    launch.device = work->device;
    launch.fault = CUDA_SUCCESS;
    emu_special = work->shape;
    emu_addresses = work->function.module->addresses;
    place_shared();
    start_grid();
}

static const char *ptx_line(const char *ptx, int line) {
    while (--line > 0 && strchr(ptx, '\n')) ptx = strchr(ptx, '\n') + 1;
    return ptx + strspn(ptx, " \t");
}

void report_fault(CUresult error, const Thread *thread, int line, const char *what) {
    const Module *module = launch.function.module;
    const u32 *block = emu_special.ctaid;
    const char *source = ptx_line(module->ptx, line);
    char where[1024], text[2048];
    snprintf(where, sizeof where, "kernel %s, block (%u, %u, %u), %s", launch.function.kernel->name,
             block[0], block[1], block[2], thread_name(thread->index));
    snprintf(text, sizeof text, "%s\n  PTX line %d: %.*s\n  of %s", what, line,
             (int)strcspn(source, "\n"), source, module->ptx_path);
    fprintf(stderr, "emulator: fault in %s: %s\n", where, text);
    launch.fault = refuse(error, where, "%s", text);
}
