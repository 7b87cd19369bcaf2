"""The CUDA emulator gives right answers, catches planted faults, and is as strict as a driver."""

import ctypes
import json
import math
import re
import signal
import subprocess
import sys
import textwrap
from concurrent.futures import ThreadPoolExecutor

import emulator
import numpy as np
import pytest
from emulator.client import DriverError, call, context, function, get, launch, run
from emulator.samples import snippets
from folders import SUPPORT

BODIES = {name: body for name, (body, _, _) in snippets.FAULTY.items()} | snippets.SOUND
MODULE = snippets.module(**BODIES, touch="st.global.u32 [%data], %t;")


@pytest.fixture(autouse=True)
def device():
    emulator.reset()
    with emulator.configured(devices=2), context():
        yield
    emulator.reset()


@pytest.fixture(scope="module")
def compiled():
    script = SUPPORT / "emulator" / "samples" / "numba_kernels.py"
    return json.loads(subprocess.check_output([sys.executable, script]))


@pytest.fixture
def kernel(compiled):
    return lambda name: function(compiled["ptx"][name], name)


@pytest.fixture
def rng():
    return np.random.default_rng(0)


def fails(error, words=""):
    return pytest.raises(DriverError, match=f"(?s)^CUDA_ERROR_{error} .*{words}")


def in_subprocess(code, **settings):
    source = "from emulator.client import *\n" + textwrap.dedent(code)
    command, environment = [sys.executable, "-c", source], emulator.environment(**settings)
    return subprocess.run(command, env=environment, cwd=SUPPORT, capture_output=True, text=True)


class TestValues:
    def test_elementwise_with_vector_loads(self, kernel, compiled, rng):
        assert "ld.global.v4" in compiled["ptx"]["sum_fours"]
        n = 262_144 - 3
        x, out = rng.random((n, 4), np.float32), np.empty(n, np.float32)
        run(kernel("sum_fours"), 1024, 256, x, out, n)
        np.testing.assert_array_equal(out, (x[:, 0] + x[:, 1]) + (x[:, 2] + x[:, 3]))

    def test_transpose_through_shared_memory(self, kernel, rng):
        x, out = rng.random((70, 100), np.float32), np.empty((100, 70), np.float32)
        run(kernel("transpose"), (4, 3), (32, 8), x, out, 70, 100)
        np.testing.assert_array_equal(out, x.T)

    def test_shuffles_and_votes(self, kernel, rng):
        x, out = rng.integers(-(2**62), 2**62, (2, 32)), np.empty((7, 2, 32), np.int64)
        run(kernel("warps"), 1, 64, x, out)
        lane = np.arange(32)
        up, down = np.where(lane >= 3, lane - 3, lane), np.where(lane < 29, lane + 3, lane)
        ballot = ((x > 0) << lane).sum(axis=1, keepdims=True)
        expected = [x[:, up], x[:, down], x[:, lane ^ 3], x[:, 3:4], ballot, (x > 0).sum()]
        np.testing.assert_array_equal(out, np.broadcast_arrays(*expected, ballot * (x > 0)))

    def test_constant_local_and_shared_arrays(self, kernel, rng):
        x, out, i = rng.integers(-(2**50), 2**50, 200), np.empty(200, np.int64), np.arange(200)
        run(kernel("arrays"), 1, 200, x, out)
        total = (x // (i**2 + x % 8 + 1)).sum()
        np.testing.assert_array_equal(out, total + x // (i**2 + i % 8 + 1))

    @pytest.mark.parametrize("dtype", ["float32", "float64"])
    def test_libdevice(self, kernel, compiled, rng, dtype):
        info = np.finfo(dtype)
        edges = [0, 0.5, 1, 2, np.inf, info.max / 2, info.tiny, info.smallest_subnormal]
        anywhere = 2 ** rng.uniform(info.minexp, info.maxexp - 1, 500)
        x = np.concatenate([edges, anywhere, rng.random(258), rng.uniform(0, 100, 257)])
        x = np.concatenate([x, -x, [np.nan, np.nan]]).astype(dtype)
        y, out = rng.permutation(x), np.empty((len(compiled["functions"]), x.size), dtype)
        run(kernel(f"math_{dtype}"), x.size // 256, 256, x, y, out)
        for name, actual in zip(compiled["functions"], out, strict=True):
            reference = np.frompyfunc(math.erf, 1, 1) if name == "erf" else getattr(np, name)
            wide = dtype if name == "nextafter" else np.float64
            with np.errstate(all="ignore"):
                expected = reference(*[x.astype(wide), y.astype(wide)][: reference.nin])
                expected = expected.astype(dtype)
            rtol, atol = (0, 0) if name == "nextafter" else (4 * info.eps, info.smallest_subnormal)
            np.testing.assert_allclose(actual, expected, rtol, atol, err_msg=name)

    def test_single_instructions(self):
        body, expected = "", {}
        for index, (text, answer) in enumerate(snippets.INSTRUCTIONS.items()):
            register = re.findall(r"\w (%[hrd]),", text)[-1]
            bits = {"%h": 16, "%r": 32, "%d": 64}[register]
            body += f"{text} st.global.b{bits} [%data+{8 * index}], {register}; "
            expected[text] = answer % 2**bits
        out = np.zeros(len(expected), np.uint64)
        run(function(snippets.module(k=body), "k"), 1, 1, out)
        assert dict(zip(expected, out.tolist(), strict=True)) == expected

    @pytest.mark.parametrize("kind", ["f16", "s8"])
    def test_mma_has_the_fragments_of_the_ptx_isa(self, rng, kind):
        """Each register is a run of one row of A or one column of B, and `t` picks which."""
        dtype, sums, wide = ("f2", "f32", "f4") if kind == "f16" else ("i1", "s32", "i4")
        depth, (g, t) = 32 // np.dtype(dtype).itemsize, divmod(np.arange(32), 4)
        a, b, c = (rng.integers(-9, 9, shape) for shape in [(16, depth), (8, depth), (16, 8)])
        a_words, b_words = (x.astype(dtype).view("u4") for x in (a, b))
        places = [(g + 8 * (n // 2), 2 * t + n % 2) for n in range(4)]
        words = [a_words[g + 8 * (n % 2), t + 4 * (n // 2)] for n in range(4)]
        words += [b_words[g, t], b_words[g, t + 4]]
        words = np.stack([*words, *(c.astype(wide).view("u4")[x] for x in places)], axis=1)
        loads = "".join(f"ld.global.b32 %w{n}, [%d+{4 * n}]; " for n in range(10))
        stores = "".join(f"st.global.b32 [%d+{4 * n}], %w{n}; " for n in range(4))
        mma = f"mma.sync.aligned.m16n8k{depth}.row.col.{sums}.{kind}.{kind}.{sums}"
        mma += " {%w0, %w1, %w2, %w3}, {%w0, %w1, %w2, %w3}, {%w4, %w5}, {%w6, %w7, %w8, %w9}; "
        body = f".reg .b32 %w<10>; mad.wide.u32 %d, %t, 40, %data; {loads}{mma}{stores}"
        run(function(snippets.module(k=body), "k"), 1, 32, words)
        expected = np.stack([(a @ b.T + c)[x] for x in places], axis=1)
        np.testing.assert_array_equal(words.view(wide)[:, :4], expected)

    @pytest.mark.parametrize(("later_groups", "seen"), [(0, [1, 2, 0, 0]), (1, [-1] * 4)])
    def test_an_asynchronous_copy_arrives_only_when_it_is_awaited(self, later_groups, seen):
        body = (
            "add.u32 %r, %mine, 15; and.b32 %r, %r, -16; "
            "cp.async.cg.shared.global [%r], [%data], 16, 8; cp.async.commit_group; "
            f"cp.async.wait_group {later_groups}; ld.shared.v4.u32 {{%v0, %v1, %v2, %v3}}, [%r]; "
            "st.global.v4.u32 [%data], {%v0, %v1, %v2, %v3};"
        )
        run(function(snippets.module(k=body), "k"), 1, 1, words := np.arange(1, 5, dtype="i4"))
        assert words.tolist() == seen

    def test_fresh_memory_is_aligned_and_poisoned(self):
        address, out = get("cuMemAlloc_v2", 12), np.zeros(3, np.float32)
        call("cuMemcpyDtoH_v2", out.ctypes.data, address, 12)
        assert address % 256 == 0
        assert np.isnan(out).all()


class TestFaults:
    @pytest.mark.parametrize("name", snippets.SOUND)
    def test_sound_kernel_passes(self, name):
        run(function(MODULE, name), 2, 64, np.zeros(256, np.uint8))
        assert emulator.reports() == []

    @pytest.mark.parametrize("name", snippets.FAULTY)
    def test_planted_fault_is_caught(self, name):
        _, error, words = snippets.FAULTY[name]
        with fails(error, f"kernel {name}, .*{words}"):
            run(function(MODULE, name), 1, 64, np.zeros(256, np.uint8))

    def test_a_barrier_orders_global_memory_only_within_a_block(self):
        body = "@%first st.global.u32 [%data], 1; bar.sync 0; ld.global.u32 %r, [%data]; "
        body += "bar.sync 0; @%first st.global.u32 [%data], 2;"
        kernel, data = function(snippets.module(relay=body), "relay"), np.zeros(1, np.uint32)
        run(kernel, 1, 64, data)
        with emulator.configured(global_races=0):
            run(kernel, 2, 64, data)
        with fails("LAUNCH_FAILED", "race: it writes .* which another block wrote"):
            run(kernel, 2, 64, data)

    def test_report_names_block_thread_and_line(self):
        store = "st.global.u8 [%d], 0;"
        ptx = snippets.module(
            k="mov.u32 %r, %ctaid.x; mad.lo.u32 %r, %r, 64, %t; "
            f"mad.wide.u32 %d, %r, 1, %data; {store}"
        )
        with fails("ILLEGAL_ADDRESS"):
            run(function(ptx, "k"), 4, 64, np.zeros(133, np.uint8))
        (report,) = emulator.reports()
        assert "kernel k, block (2, 0, 0), thread (5, 0, 0)" in report
        assert f"PTX line {ptx.splitlines().index(store) + 1}: {store}" in report

    def test_pointers_that_a_kernel_must_not_follow(self):
        host, freed = np.zeros(1), get("cuMemAllocAsync", 4, 0)
        call("cuMemFreeAsync", freed, 0)
        get("cuMemAllocAsync", 4, 0)
        with context(1):
            foreign = get("cuMemAlloc_v2", 4)
            cases = {host.ctypes.data: "host", freed: "after free", foreign: "another", 0: "null"}
            for address, words in cases.items():
                with context(0), fails("ILLEGAL_ADDRESS", words):
                    run(function(MODULE, "touch"), 1, 1, address)
                emulator.reset()

    def test_fault_sticks_until_reset(self):
        launch(function(MODULE, "exit_before_barrier"), 1, 64, 0)
        for arguments in [("cuStreamSynchronize", 0), ("cuMemFree_v2", 0)]:
            with fails("LAUNCH_FAILED"):
                call(*arguments)
        emulator.reset()
        run(function(MODULE, "barrier"), 1, 64, 0)

    def test_host_cannot_read_device_memory(self):
        done = in_subprocess("""
            import resource
            resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
            with context():
                ctypes.string_at(get("cuMemAlloc_v2", 4), 4)
        """)
        assert done.returncode in (-signal.SIGSEGV, -signal.SIGBUS)

    @pytest.mark.parametrize(
        ("body", "words"),
        [
            ("frobnicate.b32 %r, %t;", "unknown instruction in `frobnicate.b32`"),
            ("add.odd.u32 %r, %t, 1;", "unknown modifier `.odd`"),
            ("add.u32 %r, %nobody, 1;", "unknown register"),
            ("call missing;", "`missing` is not defined"),
            ("add.u32 %r %t;", "expected `;`"),
        ],
    )
    def test_untranslatable_ptx_is_refused(self, body, words):
        with fails("INVALID_PTX", f"{words}.*PTX line 18: {body}"):
            function(snippets.module(k=body), "k")


class TestStreams:
    @pytest.fixture
    def byte(self):
        address = get("cuMemAlloc_v2", 1)
        call("cuMemsetD8Async", address, 0, 1, 0)
        call("cuCtxSynchronize")
        return address

    def read(self, address, stream):
        out = np.zeros(1, np.uint8)
        call("cuMemcpyDtoHAsync_v2", out.ctypes.data, address, 1, stream)
        call("cuStreamSynchronize", stream)
        return out[0]

    @pytest.mark.parametrize(("flags", "seen"), [(0, 7), (1, 0)], ids=["blocking", "non-blocking"])
    def test_work_runs_only_when_it_must(self, byte, flags, seen):
        call("cuMemsetD8Async", byte, 7, 1, stream := get("cuStreamCreate", flags))
        assert self.read(byte, 0) == seen
        call("cuEventRecord", event := get("cuEventCreate", 2), stream)
        assert (emulator.load().cuEventQuery(ctypes.c_void_p(event))) == 600
        call("cuStreamWaitEvent", 0, event, 0)
        assert self.read(byte, 0) == 7
        call("cuEventQuery", event)

    def test_unordered_work_runs_newest_first(self, byte):
        for value in (1, 2, 3):
            call("cuMemsetD8Async", byte, value, 1, get("cuStreamCreate", 1))
        call("cuCtxSynchronize")
        assert self.read(byte, 0) == 1

    @pytest.mark.parametrize("has_run", [False, True], ids=["before allocation", "after free"])
    def test_memory_exists_only_in_its_stream_s_order(self, has_run):
        own, other = (get("cuStreamCreate", 1) for _ in range(2))
        launch(
            function(MODULE, "touch"), 1, 1, address := get("cuMemAllocAsync", 4, own), stream=other
        )
        call("cuMemFreeAsync", address, own)
        if has_run:
            call("cuStreamSynchronize", own)
        with fails("ILLEGAL_ADDRESS", "after free"):
            call("cuStreamSynchronize", other)

    def test_a_graph_runs_only_when_it_is_launched(self, byte):
        call("cuStreamBeginCapture_v2", stream := get("cuStreamCreate", 1), 0)
        call("cuMemsetD8Async", byte, 7, 1, stream)
        call("cuStreamEndCapture", stream, ctypes.byref(graph := ctypes.c_uint64()))
        assert self.read(byte, stream) == 0
        call("cuGraphLaunch", get("cuGraphInstantiateWithFlags", graph, 0), stream)
        assert self.read(byte, stream) == 7

    @pytest.mark.parametrize(
        ("error", "mistake"),
        [
            ("STREAM_CAPTURE_UNSUPPORTED", lambda byte, s, e: call("cuStreamSynchronize", s)),
            ("STREAM_CAPTURE_UNSUPPORTED", lambda byte, s, e: get("cuMemAlloc_v2", 4)),
            ("STREAM_CAPTURE_IMPLICIT", lambda byte, s, e: call("cuMemsetD8Async", byte, 0, 1, 0)),
            ("STREAM_CAPTURE_ISOLATION", lambda byte, s, e: call("cuStreamWaitEvent", s, e, 0)),
            ("INVALID_VALUE", lambda byte, s, e: call("cuMemFreeAsync", byte, s)),
        ],
    )
    def test_what_spoils_a_capture(self, byte, error, mistake):
        call("cuEventRecord", event := get("cuEventCreate", 2), 0)
        call("cuStreamBeginCapture_v2", stream := get("cuStreamCreate", 0), 0)
        with fails(error):
            mistake(byte, stream, event)
        with fails("STREAM_CAPTURE_INVALIDATED"):
            call("cuStreamEndCapture", stream, ctypes.byref(ctypes.c_uint64()))


class TestDriver:
    def test_each_thread_needs_a_current_context(self):
        with ThreadPoolExecutor(1) as pool, fails("INVALID_CONTEXT", "no current context"):
            pool.submit(get, "cuMemAlloc_v2", 4).result()

    def test_released_context_is_destroyed(self):
        """In this process, opkiln may hold the context too."""
        done = in_subprocess("""
            from emulator import counters
            from emulator.samples import snippets
            call("cuInit", 0)
            before, handle = counters(), get("cuDevicePrimaryCtxRetain", 1)
            call("cuCtxPushCurrent_v2", handle)
            get("cuMemAlloc_v2", 4)
            function(snippets.module(k=""), "k")
            call("cuDevicePrimaryCtxRelease_v2", 1)
            print(load().cuCtxSynchronize(), get("cuCtxPopCurrent_v2") == handle)
            print(counters() == before)
        """)
        assert done.stdout.split() == ["709", "True", "True"]  # CONTEXT_IS_DESTROYED

    @pytest.mark.parametrize(
        ("grid", "block", "shared"),
        [
            (0, 1, 0),
            (1, 0, 0),
            (2**31, 1, 0),
            ((1, 65536), 1, 0),
            (1, (1, 1, 65), 0),
            (1, 257, 0),
            (1, 64, 48 * 1024),
        ],
    )
    def test_bad_launch_shape(self, grid, block, shared):
        with fails("INVALID_VALUE"):
            launch(function(MODULE, "barrier"), grid, block, 0, shared=shared)

    def test_wrong_device(self):
        touch, stream = function(MODULE, "touch"), get("cuStreamCreate", 0)
        address, event = get("cuMemAlloc_v2", 4), get("cuEventCreate", 0)
        with context(1):
            assert get("cuPointerGetAttribute", 9, address) == 0
            assert get("cuPointerGetAttribute", 9, get("cuMemAlloc_v2", 4)) == 1
            with fails("INVALID_HANDLE"):
                launch(touch, 1, 1, address)
            with fails("INVALID_HANDLE"):
                call("cuStreamSynchronize", stream)
            with fails("INVALID_HANDLE"):
                call("cuEventRecord", event, 0)
            with fails("INVALID_CONTEXT"):
                call("cuMemFreeAsync", address, 0)

    def test_bad_memory_calls(self):
        address, host = get("cuMemAlloc_v2", 8), ctypes.create_string_buffer(16)
        result = ctypes.byref(ctypes.c_uint64())
        for arguments in [
            ("cuMemAlloc_v2", result, 0),
            ("cuMemAllocAsync", result, 0, 0),
            ("cuMemcpyHtoD_v2", address, host, 9),
            ("cuMemcpyDtoHAsync_v2", address, address, 8, 0),
            ("cuMemcpyDtoDAsync_v2", address, address + 2, 4, 0),
            ("cuMemsetD8Async", address + 1, 0, 8, 0),
            ("cuPointerGetAttribute", result, 9, host),
            ("cuMemFree_v2", address + 4),
        ]:
            with fails("INVALID_VALUE"):
                call(*arguments)
        call("cuMemFree_v2", address)
        with fails("INVALID_VALUE", "freed"):
            call("cuMemFree_v2", address)

    def test_pools_and_the_memory_cap(self):
        properties = (ctypes.c_int32 * 22)(1, 0, 1, 0)  # pinned, on device 0
        pool = get("cuMemPoolCreate", properties)
        call("cuMemPoolSetAttribute", pool, 4, ctypes.byref(ctypes.c_uint64(2**64 - 1)))
        call("cuMemPoolTrimTo", get("cuDeviceGetDefaultMemPool", 0), 0)
        with emulator.configured(memory_bytes=emulator.counters().live_bytes + 100):
            address = get("cuMemAllocFromPoolAsync", 100, pool, 0)
            with fails("OUT_OF_MEMORY"):
                get("cuMemAllocFromPoolAsync", 2**20, pool, 0)
            call("cuMemFreeAsync", address, 0)
            call("cuMemFree_v2", get("cuMemAlloc_v2", 100))
        with emulator.configured(memory_pools=0), fails("NOT_SUPPORTED"):
            get("cuMemAllocAsync", 4, 0)

    def test_modules(self):
        with fails("NO_BINARY_FOR_GPU"):
            get("cuModuleLoadData", b"\x7fELF\x02\x01")
        with emulator.configured(driver_version=11080), fails("UNSUPPORTED_PTX_VERSION"):
            get("cuModuleLoadData", MODULE.encode())
        with emulator.configured(compute_capability=75), fails("INVALID_PTX", "sm_80"):
            get("cuModuleLoadData", MODULE.encode())
        module = get("cuModuleLoadData", MODULE.encode())
        with fails("NOT_FOUND"):
            get("cuModuleGetFunction", module, b"missing")
        touch = get("cuModuleGetFunction", module, b"touch")
        call("cuModuleUnload", module)
        with fails("INVALID_HANDLE"):
            launch(touch, 1, 1, 0)

    def test_counters_and_logs(self):
        before, host = emulator.counters(), ctypes.create_string_buffer(4)
        stream, event = get("cuStreamCreate", 1), get("cuEventCreate", 2)
        address = get("cuMemAllocAsync", 4, stream)
        launch(function(MODULE, "touch"), 1, 1, address, stream=stream)
        call("cuEventRecord", event, stream)
        call("cuStreamWaitEvent", 1, event, 0)
        call("cuMemcpyDtoHAsync_v2", host, address, 4, stream)
        call("cuStreamSynchronize", stream)
        assert np.subtract(emulator.counters(), before)[:6].tolist() == [1, 1, 1, 1, 4, 1]
        assert emulator.launches() == [("touch", stream)]
        assert emulator.events() == [("record", stream, event), ("wait", 1, event)]
        call("cuEventDestroy_v2", event)
        call("cuStreamDestroy_v2", stream)
        with fails("INVALID_HANDLE"):
            call("cuMemFreeAsync", address, stream)

    def test_host_threads_share_the_driver(self, kernel):
        def work(seed):
            x, out = np.full((64, 64), seed, np.float32), np.empty((64, 64), np.float32)
            with context():
                run(kernel("transpose"), (2, 2), (32, 8), x, out, 64, 64)
            return (out == seed).all()

        with ThreadPoolExecutor(4) as pool:
            assert all(pool.map(work, range(32)))

    def test_subprocess_finds_the_driver_by_name(self):
        code = """
            driver, version = ctypes.CDLL("libcuda.so.1"), ctypes.c_int()
            driver.cuDriverGetVersion(ctypes.byref(version))
            print(version.value, driver.cuCtxSynchronize(), driver.cuInit(0))
            print(hasattr(driver, "cuMemAlloc"))
        """
        done = in_subprocess(code, devices=0, driver_version=12040)
        assert done.stdout.split() == ["12040", "3", "100", "False"]

    def test_use_after_fork(self):
        done = in_subprocess("""
            import os
            with context():
                if os.fork() == 0:
                    os._exit(load().cuCtxSynchronize())
                print(os.waitstatus_to_exitcode(os.wait()[1]), load().cuCtxSynchronize())
        """)
        assert done.stdout.split() == ["3", "0"]
