/* Modules and their functions. */
#include <dlfcn.h>
#include <elf.h>

#include "driver.h"

/* A GPU runs the cubins of its own major version, up to its own minor one. */
static void note_cubin(const Elf64_Ehdr *header) {
    int built = header->e_flags >> 8 & 0xFF, own = settings.compute_capability;
    if (built / 10 == own / 10 && built <= own) log_call("cubin 0 %d", built);
}

static CUresult check_image(const char *image) {
    REQUIRE(image, INVALID_VALUE, "the image is null");
    bool cubin = strncmp(image, "\177ELF", 4) == 0;
    bool fatbin = strncmp(image, "\x50\xED\x55\xBA", 4) == 0;
    if (cubin) note_cubin((const Elf64_Ehdr *)image);
    if (cubin || fatbin) return CUDA_ERROR_NO_BINARY_FOR_GPU;
    REQUIRE(strstr(image, ".version"), INVALID_IMAGE, "the image is neither a cubin nor PTX");
    return CUDA_SUCCESS;
}

/* CUDA 13.0 reads PTX 9.0, and so on back, except that 12.6 brought no new PTX. */
static int newest_ptx(void) {
    int major = settings.driver_version / 1000, minor = settings.driver_version % 1000 / 10;
    return 10 * (major - 4) + minor - (major == 12 && minor >= 6);
}

static CUresult check_program(const Program *program) {
    REQUIRE(program->version <= newest_ptx(), UNSUPPORTED_PTX_VERSION,
            "PTX %d.%d is too new for driver %ld", program->version / 10, program->version % 10,
            settings.driver_version);
    REQUIRE(program->target <= settings.compute_capability, INVALID_PTX,
            "PTX for sm_%d cannot run on sm_%ld", program->target, settings.compute_capability);
    return CUDA_SUCCESS;
}

static CUresult place_variables(Module *module) {
    const Program *program = module->program;
    module->addresses = calloc(program->variable_count + 1, sizeof *module->addresses);
    for (int i = 0; i < program->variable_count; i++) {
        const Variable *variable = &program->variables[i];
        if (variable->space == SHARED) continue; /* placed at each launch */
        Origin origin = variable->space == CONST ? CONST_VARIABLE : GLOBAL_VARIABLE;
        Allocation *allocation = allocate(current_device(), variable->size, origin, variable->name);
        if (!allocation) return CUDA_ERROR_OUT_OF_MEMORY;
        memset(allocation->region.bytes, 0, variable->size);
        memcpy(allocation->region.bytes, variable->initial, variable->initial_size);
        module->addresses[i] = allocation->region.address;
    }
    return CUDA_SUCCESS;
}

static CUresult install(Module *module) {
    TRY(check_context("cuModuleLoadData"));
    TRY(check_program(module->program));
    TRY(place_variables(module));
    module->functions = calloc(module->program->kernel_count + 1, sizeof *module->functions);
    for (int i = 0; i < module->program->kernel_count; i++) {
        Function *function = malloc(sizeof *function);
        *function = (Function){module, &module->program->kernels[i]};
        module->functions[i] = new_handle(FUNCTION, current_device(), function);
    }
    return CUDA_SUCCESS;
}

/* Frees a module, however far its loading went. */
void unload(Module *module) {
    for (int i = 0; module->functions && module->functions[i]; i++) {
        Object *function = find_object(module->functions[i], FUNCTION);
        free(function->data);
        function->kind = DESTROYED;
    }
    for (int i = 0; module->addresses && i < module->program->variable_count; i++) {
        Allocation *allocation = allocation_near(module->addresses[i]);
        if (allocation->region.bytes) release(allocation);
    }
    if (module->functions) counters.live_modules--;
    if (module->library) dlclose(module->library);
    free(module->functions);
    free(module->addresses);
    free(module->ptx_path);
    free(module->ptx);
    free(module);
}

CUresult cuModuleLoadData(CUmodule *handle, const void *image) {
    {
        ENTER_CONTEXT();
        REQUIRE(handle, INVALID_VALUE, "the result pointer is null");
        TRY(check_image(image));
    }
    Module *module = calloc(1, sizeof *module);
    module->ptx = strdup(image);
    CUresult result = translate(module);

    LOCK();
    if (result == CUDA_SUCCESS) result = install(module);
    if (result != CUDA_SUCCESS) {
        unload(module);
        return result;
    }
    counters.live_modules++;
    *handle = new_handle(MODULE, current_device(), module);
    return CUDA_SUCCESS;
}

static CUresult check_module(CUmodule handle) {
    const Object *module = find_object(handle, MODULE);
    REQUIRE(module, INVALID_HANDLE, "%p is not a loaded module", (void *)handle);
    REQUIRE(module->device == current_device(), INVALID_HANDLE,
            "the module is device %d's, but device %d is current", module->device,
            current_device());
    return CUDA_SUCCESS;
}

CUresult cuModuleGetFunction(CUfunction *function, CUmodule handle, const char *name) {
    ENTER_CONTEXT();
    REQUIRE(function && name, INVALID_VALUE, "a pointer is null");
    TRY(check_module(handle));
    const Module *module = find_object(handle, MODULE)->data;
    for (int i = 0; i < module->program->kernel_count; i++) {
        if (strcmp(module->program->kernels[i].name, name) != 0) continue;
        *function = module->functions[i];
        return CUDA_SUCCESS;
    }
    return refuse(CUDA_ERROR_NOT_FOUND, __func__, "%s has no kernel %s", module->ptx_path, name);
}

CUresult cuModuleUnload(CUmodule handle) {
    ENTER_CONTEXT();
    TRY(check_module(handle));
    run_everything(-1);
    Object *module = find_object(handle, MODULE);
    unload(module->data);
    module->kind = DESTROYED;
    return CUDA_SUCCESS;
}
