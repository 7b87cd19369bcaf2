/* The lock, initialisation, and all that a test can set or observe. */
#include <pthread.h>
#include <stdarg.h>

#include "driver.h"

Settings settings;
Counters counters;

static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;
static bool initialised, forked;

int lock(void) { return pthread_mutex_lock(&mutex); }
void unlock(int *unused __attribute__((unused))) { pthread_mutex_unlock(&mutex); }

static void before_fork(void) { lock(); }
static void in_parent(void) { unlock(NULL); }

static void in_child(void) {
    forked = initialised;
    unlock(NULL);
}

static s64 setting(const char *variable, s64 otherwise) {
    const char *text = getenv(variable);
    return text && *text ? strtol(text, NULL, 10) : otherwise;
}

__attribute__((constructor)) static void start(void) {
    settings = (Settings){
        .devices = setting("OPKILN_EMULATOR_DEVICES", 2),
        .driver_version = setting("OPKILN_EMULATOR_DRIVER_VERSION", 13000),
        .compute_capability = setting("OPKILN_EMULATOR_COMPUTE_CAPABILITY", 80),
        .multiprocessors = setting("OPKILN_EMULATOR_MULTIPROCESSORS", 4),
        .memory_bytes = setting("OPKILN_EMULATOR_MEMORY_BYTES", 2L << 30),
        .memory_pools = setting("OPKILN_EMULATOR_MEMORY_POOLS", 1),
        .backwards = setting("OPKILN_EMULATOR_BACKWARDS", 0),
        .global_races = setting("OPKILN_EMULATOR_GLOBAL_RACES", 1),
    };
    if (settings.devices > MAX_DEVICES) settings.devices = MAX_DEVICES;
    pthread_atfork(before_fork, in_parent, in_child);
}

CUresult cuInit(unsigned flags) {
    LOCK();
    REQUIRE(!forked, NOT_INITIALIZED, "CUDA cannot be used after fork");
    REQUIRE(flags == 0, INVALID_VALUE, "the flags must be 0");
    if (settings.devices <= 0) return CUDA_ERROR_NO_DEVICE;
    initialised = true;
    return CUDA_SUCCESS;
}

CUresult cuDriverGetVersion(int *version) {
    LOCK();
    REQUIRE(version, INVALID_VALUE, "the result pointer is null");
    *version = settings.driver_version;
    return CUDA_SUCCESS;
}

CUresult check_initialised(const char *call) {
    if (forked) return refuse(CUDA_ERROR_NOT_INITIALIZED, call, "CUDA cannot be used after fork");
    if (!initialised) return refuse(CUDA_ERROR_NOT_INITIALIZED, call, "cuInit has not succeeded");
    return CUDA_SUCCESS;
}

/* ---- Journals: growing lists of NUL-terminated entries ---- */

typedef struct {
    FILE *file;
    char *text;
    size_t size;
} Journal;

static Journal reports, calls;

static void append(Journal *journal, const char *entry) {
    if (!journal->file) journal->file = open_memstream(&journal->text, &journal->size);
    fwrite(entry, 1, strlen(entry) + 1, journal->file);
    fflush(journal->file);
}

static void clear(Journal *journal) {
    if (journal->file) fclose(journal->file);
    free(journal->text);
    *journal = (Journal){0};
}

CUresult refuse(CUresult error, const char *where, const char *format, ...) {
    const char *name;
    char entry[4096];
    cuGetErrorName(error, &name);
    int used = snprintf(entry, sizeof entry, "%s in %.1500s: ", name, where);
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(entry + used, sizeof entry - used, format, arguments);
    va_end(arguments);
    append(&reports, entry);
    return error;
}

void log_call(const char *format, ...) {
    char entry[1024];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(entry, sizeof entry, format, arguments);
    va_end(arguments);
    append(&calls, entry);
}

/* ---- Called from Python ---- */

EXPORT void emulator_get_settings(Settings *out);
EXPORT void emulator_set_settings(const Settings *in);
EXPORT void emulator_get_counters(Counters *out);
EXPORT void emulator_read_reports(void (*receive)(const char *, size_t));
EXPORT void emulator_read_calls(void (*receive)(const char *, size_t));
EXPORT void emulator_reset(void);

void emulator_get_settings(Settings *out) {
    LOCK();
    *out = settings;
}

void emulator_set_settings(const Settings *in) {
    LOCK();
    settings = *in;
}

void emulator_get_counters(Counters *out) {
    LOCK();
    *out = counters;
}

/* `receive` runs without the lock, since a Python finaliser may call the driver at any time. */
static void read_journal(const Journal *journal, void (*receive)(const char *, size_t)) {
    lock();
    size_t size = journal->size;
    char *copy = malloc(size + 1);
    if (size) memcpy(copy, journal->text, size);
    unlock(NULL);
    receive(copy, size);
    free(copy);
}

void emulator_read_reports(void (*receive)(const char *, size_t)) {
    lock();
    run_everything(-1);
    unlock(NULL);
    read_journal(&reports, receive);
}

void emulator_read_calls(void (*receive)(const char *, size_t)) { read_journal(&calls, receive); }

void emulator_reset(void) {
    LOCK();
    run_everything(-1);
    counters.launches = counters.synchronisations = counters.downloads = 0;
    clear(&reports);
    clear(&calls);
    mend_contexts();
}
