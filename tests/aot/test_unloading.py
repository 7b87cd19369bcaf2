"""A C host that unloads a `--header` library, forks, and loads it again."""

import shutil
import sys
from pathlib import Path

import pytest
from processes import output, write_module

import opkiln.pytensor as pt

pytestmark = pytest.mark.skipif(not shutil.which("cc"), reason="needs a C compiler")

HOST = r"""
#include "ops.h"
#include <assert.h>
#include <dirent.h>
#include <dlfcn.h>
#include <malloc.h>
#include <pthread.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

enum { N = 1 << 18 };
static float x[N];

/* Gives x[0] as the library scales it. The op has a big temporary, and work for several threads. */
static float call(void *library) {
    float *y = malloc(sizeof x), first;
    int64_t layout[2] = {N};
    opkiln_tensor argument = opkiln_dense(x, 2 + 256 * 32, 1, layout);
    opkiln_result result = {y, NULL};
    assert(!opkiln_run(dlsym(library, "opkiln_ops_scale_0"), dlsym(library, "opkiln_ops_defaults"),
                       &argument, &result, 1, NULL));
    first = y[0];
    assert(y[N - 1] == first);
    free(y);
    return first;
}

static void *load(const char *path) {
    void *library = dlopen(path, RTLD_NOW);
    assert(library);
    return library;
}

static int threads(void) {
    DIR *tasks = opendir("/proc/self/task");
    int count = -2;
    while (readdir(tasks)) count++;
    closedir(tasks);
    return count;
}

/* A child that uses and unloads `library`, if there is one, and then runs its exit handlers. */
static void fork_with(void *library) {
    int status;
    if (!fork()) {
        if (library) call(library), dlclose(library);
        exit(0);
    }
    assert(wait(&status) > 0 && status == 0);
}

static void *call_forever(void *library) {
    for (;;) call(library);
}

int main(int count, char **arguments) {
    void *library;
    pthread_t thread;
    size_t used = 0;
    int i;
    alarm(120);
    for (i = 0; i < N; i++) x[i] = 1;
    if (!strcmp(arguments[1], "cycles")) {
        for (i = 0; i < 200; i++) {
            library = load("./ops.opkiln.so");
            if (i % 10 != 9) assert(call(library) == 2 && threads() >= 4);
            if (i % 8 == 0) fork_with(library);
            if (i % 2) usleep(1000); /* Workers spin at first, and then sleep. */
            assert(!dlclose(library) && !dlopen("./ops.opkiln.so", RTLD_NOW | RTLD_NOLOAD));
            if (i % 4 == 0) fork_with(NULL);
            while (threads() > 1) usleep(100);
            if (i == 10) used = mallinfo2().uordblks + mallinfo2().hblkhd;
        }
        printf("%d", mallinfo2().uordblks + mallinfo2().hblkhd < used + sizeof x);
    } else if (!strcmp(arguments[1], "replace")) {
        printf("%g ", call(library = load("./ops.opkiln.so")));
        dlclose(library);
        assert(!rename(arguments[2], "ops.opkiln.so"));
        printf("%g", call(load("./ops.opkiln.so")));
    } else {
        pthread_create(&thread, NULL, call_forever, library = load("./ops.opkiln.so"));
        printf("%g", call(library));
    }
}
"""


def build(folder, factor):
    code = f"scale = pt.op('f32[n]')(lambda x: pt.cumulative_sum(x * 0)[::-1] + x * {factor})"
    opkiln = Path(sys.executable).with_name("opkiln")
    output(opkiln, "build", write_module(folder / "ops.py", code), "--header", "-o", folder)
    return folder / "ops.opkiln.so"


@pytest.fixture(scope="module")
def built(tmp_path_factory):
    folder = build(tmp_path_factory.mktemp("unloading"), 2).parent
    (folder / "host.c").write_text(HOST)
    output("cc", "host.c", "-o", "host", "-ldl", "-pthread", cwd=folder)
    return folder


def host(folder, *arguments):
    return output("./host", *arguments, cwd=folder, OPKILN_NUM_THREADS=4)


def test_unloading_leaves_no_thread_fork_handler_or_memory(built):
    assert host(built, "cycles") == "1"


def test_a_library_that_was_replaced_is_loaded_afresh(built, tmp_path):
    folder = shutil.copytree(built, tmp_path / "host")
    assert host(folder, "replace", build(tmp_path / "new", 3)) == "2 3"


def test_a_host_may_exit_during_another_thread_s_call(built):
    assert {host(built, "exit") for _ in range(20)} == {"2"}


@pytest.mark.parametrize("tool", ["strip", "patchelf --set-rpath /a/long/enough/search/path"])
def test_a_library_with_a_destructor_still_verifies_after_repair(built, tmp_path, tool):
    path = f"{Path(sys.executable).parent}:/usr/bin:/bin"
    if not shutil.which(tool.split()[0], path=path):
        pytest.skip(f"needs {tool}")
    output(*tool.split(), copy := shutil.copy(built / "ops.opkiln.so", tmp_path), PATH=path)
    assert pt.load(copy).scale(pt.ones(2, pt.float32)).tolist() == [2, 2]
