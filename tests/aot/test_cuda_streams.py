"""The order of work among streams, ours and another library's, and CUDA graphs.

The emulator runs work as late as it may, so each test first waits for the stream that would win.
"""

import gc
import sys
import weakref
from concurrent.futures import ThreadPoolExecutor

import neighbour
import numpy as np
import pytest
from folders import SUPPORT
from neighbour import Bytes, Stream, TorchLike
from processes import python

import opkiln.pytensor as pt
from opkiln.aot.cuda.exchange import _struct_in

add = pt.op("u8[n], u8")(lambda x, k: x + k)


@pt.op("u8[n], u8")
def bump(x, k):
    x += k


def gpu(byte, device="cuda"):
    return pt.asarray(np.full(4, byte, np.uint8), device=device)


def address_in(capsule):
    return _struct_in(capsule).tensor.data


@pytest.fixture
def side(cuda):
    yield Stream()
    gc.collect()
    pt.synchronize()


@pytest.fixture
def two_devices(side):
    if "cuda:1" not in pt.__array_namespace_info__().devices():
        pytest.skip("needs two GPUs")


@pytest.fixture(params=[Bytes, TorchLike])
def theirs(request):
    return request.param


def test_synchronize_waits_for_every_stream(side):
    with pt.stream(side):
        address = address_in((y := add(gpu(1), 2)).__dlpack__(stream=-1))
    pt.synchronize()
    assert Stream().read(address, y.size) == [3] * 4
    assert (pt.synchronize("cpu"), pt.synchronize("cuda:0")) == (None, None)
    with pytest.raises(ValueError, match="a device is"):
        pt.synchronize("gpu")


def test_work_goes_to_this_thread_s_stream(emulated, side):
    x, inner = gpu(1), Stream()
    with pt.stream(side), ThreadPoolExecutor(1) as pool:
        add(x, 1)
        with pt.stream(inner.handle):
            x + x
        with pt.stream(0):
            add(x, 1)
        pool.submit(add, x, 1).result()
        add(x, 1)
    add(x, 1)
    streams = [launch.stream for launch in emulated.launches()]
    assert streams == [side.handle, inner.handle, 1, 1, side.handle, 1]


@pytest.mark.parametrize(
    ("bad", "error"), [("0", TypeError), (True, TypeError), (-1, ValueError), (7, ValueError)]
)
def test_what_is_no_stream(bad, error):
    with pytest.raises(error, match="stream"):
        pt.stream(bad)


@pytest.mark.parametrize("per_thread", [False, True])
def test_a_tensor_may_pass_between_streams(side, per_thread):
    x, other = add(gpu(1), 1), Stream()
    with pt.stream(2 if per_thread else side):
        y = add(x, 1)
    side.destroy()
    with pt.stream(other):
        z = add(y, 1)
        del y
        assert z.tolist() == [4] * 4


def test_a_write_and_a_free_wait_for_readers_on_other_streams(side):
    x, y = gpu(1), gpu(5)
    with pt.stream(side):
        read = add(x, 1), add(y, 1)
        with pt.stream(0):
            bump(x, 10)
            del y
            assert x.tolist() == [11] * 4
    assert [t.tolist() for t in read] == [[2] * 4, [6] * 4]


def test_streams_that_only_read_do_not_wait_for_each_other(emulated, side):
    x = gpu(1)
    with pt.stream(side):
        add(x, 1)
        emulated.reset()
        for _ in range(2):
            add(x, 1)
            with pt.stream(0):
                add(x, 1)
        assert emulated.events() == []


def test_we_wait_for_the_owner_at_each_use(side, theirs):
    t = pt.asarray(x := theirs(side, 1))
    assert add(t, 1).tolist() == [2] * 4
    x.fill(7)
    assert add(t, 1).tolist() == [8] * 4


def test_the_owner_cannot_overwrite_what_we_have_yet_to_read(side, theirs):
    y = add(x := theirs(side, 1), 1)
    x.fill(7)
    side.synchronize()
    assert y.tolist() == [2] * 4


def test_the_owner_sees_what_we_write(side, theirs):
    bump(x := theirs(side, 1), 1)
    assert x.read() == [2] * 4
    add(gpu(4), 1, out=x)
    assert x.read() == [5] * 4


def test_a_borrowed_array_is_held_until_our_work_ends(side):
    x = Bytes(side, 1, names_stream=False)
    side.synchronize()
    y, held = add(x, 1), weakref.ref(x)
    del x
    side.synchronize()
    assert y.tolist() == [2] * 4
    assert held() is None


def test_the_consumer_waits_for_us_and_we_for_it(side):
    t = add(gpu(1), 1)
    address = address_in(capsule := t.__dlpack__(stream=side.handle))
    assert side.read(address, 4) == [2] * 4
    bump(t, 1)
    assert side.read(address, 4) == [3] * 4
    side.fill(address, 9, 4)
    del capsule
    assert t.tolist() == [9] * 4


def test_an_exported_array_outlasts_its_consumer_s_work(side):
    copy, capsule = Bytes(side, 0), add(gpu(1), 1).__dlpack__(stream=side.handle)
    side.call("cuMemcpyDtoDAsync_v2", copy.address, address_in(capsule), 4)
    del capsule
    assert gpu(7).tolist() == [7] * 4
    assert copy.read() == [2] * 4


def test_a_consumer_s_per_thread_stream_is_not_ours(side):
    per_thread = 2

    def consume(t):
        address = address_in(capsule := t.__dlpack__(stream=per_thread))
        neighbour.call("cuMemsetD8Async", address, 9, 4, per_thread)
        return capsule

    with ThreadPoolExecutor(1) as pool, pt.stream(side):
        capsule = pool.submit(consume, t := gpu(1)).result()
        assert t.tolist() == [9] * 4, capsule


def test_exporting_again_and_again_costs_no_more(emulated, side):
    t, counts = gpu(1), []
    for _ in range(4):
        emulated.reset()
        t.__dlpack__(stream=side.handle)
        counts.append(len(emulated.events()))
    assert counts[1] == counts[3]


def test_a_read_only_array_is_never_exported_as_writable(cuda):
    t = pt.expand(gpu(1), (2, 4))
    assert _struct_in(capsule := t.__dlpack__(max_version=(1, 0))).flags == 1, capsule
    with pytest.raises(BufferError, match="readonly"):
        t.__dlpack__()


def test_a_tensor_on_a_device_that_is_not_current(two_devices):
    y = add(TorchLike(Stream(device=1), 1), 1)
    assert (y.device, y.tolist()) == ("cuda:1", [2] * 4)


def test_a_stream_takes_only_its_own_device_s_work(two_devices):
    with pt.stream(Stream(device=1)):
        assert add(add(gpu(1), 1).to("cuda:1"), 1).to("cuda:0").tolist() == [3] * 4


def test_a_peer_can_reach_exported_memory(emulated, two_devices):
    from emulator import client
    from emulator.samples import snippets

    address = (t := gpu(1)).__cuda_array_interface__["data"][0]
    with client.context(1):
        ptx = snippets.module(touch="st.global.u32 [%data], %t;")
        client.run(client.function(ptx, "touch"), 1, 1, address)
    assert t.tolist() == [0] * 4


def test_the_pool_gives_back_all_but_a_quarter(emulated):
    code = """
    import emulator
    for wait in pt.synchronize, pt.asarray([1], device="cuda").tolist:
        pt.empty(3000, pt.uint8, device="cuda")
        print(emulator.counters().pooled_bytes)
        wait()
        print(emulator.counters().pooled_bytes)
    """
    settings = emulated.environment({}, memory_bytes=4000) | {"PYTHONPATH": SUPPORT}
    assert [int(x) // 1000 for x in python(code, **settings).split()] == [3, 1] * 2


@pytest.mark.parametrize("flags", [0, 1], ids=["blocking", "non-blocking"])
def test_a_graph_captures_ops_at_their_first_call(side, flags):
    table = np.arange(4, dtype=np.uint8) * (2 + flags)
    op, stream = pt.op("u8[4]")(lambda x: x + table), Stream(flags)
    x, dropped = Bytes(stream, 1), [gpu(0), pt.asarray(Bytes(side, 0))]
    pt.synchronize()
    with stream.capturing() as launch, pt.stream(stream):
        y = add(op(x), 1)
        dropped.clear()
    for byte in (1, 20):
        x.fill(byte)
        launch()
        with pt.stream(stream):
            assert y.tolist() == (table + byte + 1).tolist()


def test_what_a_graph_cannot_capture_leaves_the_capture_sound(side):
    x, i, outside = gpu(1), pt.asarray([0], device="cuda"), Bytes(side, 1)
    pick = pt.op("u8[n], i64[m]")(lambda x, i: x[i])
    with side.capturing() as launch:
        with pytest.raises(pt.DeviceError, match=r"would miss this call; .*pt\.stream"):
            add(outside, 1)
        with pt.stream(side):
            with pytest.raises(RuntimeError, match="cannot capture it, as it waits for the GPU"):
                pick(x, i)
            with pytest.raises(pt.DeviceError, match="cannot capture a copy"):
                x.tolist()
            bump(outside, 1)
    launch()
    assert outside.read() == [2] * 4


@pytest.mark.parametrize("name", ["op", "loaded op", "keyword", "operator"])
def test_a_call_on_tensors_stays_out_of_python(side, name):
    import pickle

    x = pt.asarray(np.ones((1, 4), np.uint8), device="cuda")
    add(row := x[0], 1)
    add(np.ones(1, np.uint8), 1)
    loaded = pickle.loads(pickle.dumps(add)) if name == "loaded op" else add
    calls = {"keyword": lambda: add(row, k=1), "operator": lambda: x + x}
    call, frames = calls.get(name, lambda: loaded(row, 1)), []
    with pt.stream(side):
        assert call().ravel().tolist() == [2] * 4
        sys.setprofile(lambda frame, event, _: event == "call" and frames.append(frame.f_code))
        try:
            call()
        finally:
            sys.setprofile(None)
    on_the_cpu_too = {"<lambda>", "call", "is_in_torch_compile", "slow_path"}
    assert {code.co_name for code in frames} - on_the_cpu_too == {"current", "on"}


def test_the_closest_cubin_is_tried_first(emulated):
    from opkiln.aot.building.build import Job
    from opkiln.aot.building.targets import parse_targets
    from opkiln.pytensor.pickles import TENSORS

    targets = parse_targets(["cuda"], ["sm_80,sm_89,sm_86,sm_90"])
    op = Job("add", add.__opkiln_ir__("add"), targets).load().op("add", TENSORS)
    with emulated.configured(compute_capability=89):
        assert op(gpu(1), 1).tolist() == [2] * 4
    assert emulated.cubins() == [89, 86, 80]
