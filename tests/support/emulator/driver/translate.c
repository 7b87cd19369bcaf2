/* From PTX to a loaded library, through the disk cache and, on a miss, the translator.
 * Runs without the lock, except to report. */
#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <spawn.h>
#include <sys/wait.h>
#include <unistd.h>

#include "config.h" /* written by build.py */
#include "driver.h"

#define PATH_BYTES 4096

/* FNV-1a. The cache folder's own name covers the translator and the driver. */
static u128 hash(const char *text) {
    const u128 prime = ((u128)1 << 88) + 0x13B;
    u128 state = (u128)0x6C62272E07BB0142 << 64 | 0x62B821756295C58D;
    for (; *text; text++) state = (state ^ (u8)*text) * prime;
    return state;
}

/* Written under another name first, since other processes may want the same file. */
static bool write_file(const char *path, const char *text) {
    char draft[PATH_BYTES + 8];
    snprintf(draft, sizeof draft, "%s.XXXXXX", path);
    int descriptor = mkostemp(draft, O_CLOEXEC);
    if (descriptor < 0) return false;
    FILE *file = fdopen(descriptor, "w");
    bool written = fputs(text, file) >= 0;
    return fclose(file) == 0 && written && rename(draft, path) == 0;
}

/* The environment is fixed, so that a test may hide compilers from the product. */
static void run_translator(char *ptx_path, char *library_path, char *message, size_t room) {
    char *arguments[] = {PYTHON, "-I", "-S", TRANSLATOR, ptx_path, library_path, DRIVER, NULL};
    char *environment[] = {"PATH=" SEARCH_PATH, "LD_LIBRARY_PATH=" LIBRARY_PATH, NULL};
    int ends[2];
    if (pipe2(ends, O_CLOEXEC) != 0) {
        snprintf(message, room, "cannot open a pipe: %m");
        return;
    }
    pid_t child;
    posix_spawn_file_actions_t actions;
    posix_spawn_file_actions_init(&actions);
    posix_spawn_file_actions_adddup2(&actions, ends[1], STDERR_FILENO);
    int error = posix_spawn(&child, PYTHON, &actions, NULL, arguments, environment);
    posix_spawn_file_actions_destroy(&actions);
    close(ends[1]);
    if (error) {
        snprintf(message, room, "cannot run %s: %s", PYTHON, strerror(error));
    } else {
        /* The translator writes less than a pipe holds, so it can finish before this reads. */
        while (waitpid(child, NULL, 0) < 0 && errno == EINTR) continue;
        fcntl(ends[0], F_SETFL, O_NONBLOCK);
        ssize_t size = read(ends[0], message, room - 1);
        message[size > 0 ? size : 0] = '\0';
    }
    close(ends[0]);
}

CUresult translate(Module *module) {
    char ptx_path[PATH_BYTES], library_path[PATH_BYTES], message[3072] = "";
    u128 key = hash(module->ptx);
    u64 high = key >> 64, low = key;
    snprintf(ptx_path, PATH_BYTES, "%s/%016lx%016lx.ptx", KERNELS, high, low);
    snprintf(library_path, PATH_BYTES, "%s/%016lx%016lx.so", KERNELS, high, low);
    module->ptx_path = strdup(ptx_path);

    if (access(library_path, F_OK) != 0) {
        if (write_file(ptx_path, module->ptx))
            run_translator(ptx_path, library_path, message, sizeof message);
        else
            snprintf(message, sizeof message, "cannot write to %s: %m", KERNELS);
    }
    module->library = dlopen(library_path, RTLD_NOW | RTLD_LOCAL);
    if (module->library) module->program = dlsym(module->library, "program");
    if (module->program) return CUDA_SUCCESS;

    const char *reason = *message ? message : dlerror();
    fprintf(stderr, "emulator: %s\n", reason);
    LOCK();
    return refuse(CUDA_ERROR_INVALID_PTX, "cuModuleLoadData", "%s", reason);
}
