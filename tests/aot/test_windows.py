"""opkiln's own wheel for Windows, under Wine. Each path there has a space and an accent."""

import textwrap

import pytest
import wine
from imagekit_example import RIGHT, USE, example
from processes import PRELUDE, output, write_module
from shipped_ops import MINGW, OPKILN, needs
from wheels import copy_source

from opkiln.aot.building.linker import link
from opkiln.codegen.cuda.driver import NOT_FOUND, NOT_READY, driver
from opkiln.codegen.llvm import I32, Module
from opkiln.codegen.llvm.machine import object_code
from opkiln.ir.systems import X86_64_WINDOWS

pytestmark = wine.needed

#: The whole eager library takes minutes, and is left to `make test-windows`.
SHARDS = "add add_vs exp fill iota less_sv nonzero select sum to_f64"
OPS = """
TABLE = np.arange({rows}, dtype=np.float64) * {factor}
look_up = pt.op("i64")(lambda i: pt.asarray(TABLE)[i])
"""


class Machine:
    """An environment, with a temporary folder and a cache of its own."""

    def __init__(self, python, folder):
        self.python, self.folder = python, folder
        self.temporary, self.cache = folder / "tëmp files", folder / "opkiln"
        self.temporary.mkdir(parents=True)

    def __call__(self, code, **settings):
        # Wine sets these two itself, for the first process.
        places = {"TMPDIR": wine.spelt(self.temporary), "LOCALAPPDATA": wine.spelt(self.folder)}
        start = f"{PRELUDE}os.environ.update({places!a})\n"
        (script := self.folder / "scrïpt.py").write_text(start + textwrap.dedent(code), "utf-8")
        settings = {"OPKILN_NUM_THREADS": 3} | settings
        return wine.output(self.python, script, cwd=self.folder, **settings).splitlines()

    def opkiln(self, *words):
        cache = {"OPKILN_CACHE_DIR": wine.spelt(self.cache)}
        return wine.output(self.python.with_name("opkiln.exe"), *words, cwd=self.folder, **cache)


@pytest.fixture(scope="module")
def wheel(tmp_path_factory):
    return wine.opkiln_wheel(tmp_path_factory.mktemp("windows"), _OPKILN_SHARDS=SHARDS)


@pytest.fixture(scope="module")
def python(wheel):
    return wine.new_environment(wheel.parent / "Zoë's env", wheel, with_tools=True)


@pytest.fixture
def machine(python, tmp_path):
    return Machine(python, tmp_path / "Zoë's files")


def test_eager_ops_and_a_library_s_wheel_need_only_numpy(wheel, tmp_path):
    assert wheel.name.endswith("-cp311-abi3-win_amd64.whl")
    project = example(tmp_path)
    theirs = output(OPKILN, "wheels", project, "-o", tmp_path, "--target", "x86_64-windows")
    python = wine.new_environment(tmp_path / "bare énv", "--no-deps", wheel, tmp_path / theirs)
    eager = """
t = pt.arange(1 << 20)
for _ in range(5):  # The later calls are replayed, or native from the start.
    assert int((t + t).sum()) == (1 << 40) - (1 << 20)
    assert (t + 1)[t > (1 << 20) - 3].tolist() == [(1 << 20) - 1, 1 << 20]
for char in "ilq":
    assert (pt.asarray(np.ones(2, char)) + pt.asarray(np.ones(2, char))).dtype == np.dtype(char)
print(pt.exp(pt.zeros(2)).tolist(), pt.get_num_threads())
"""
    assert Machine(python, tmp_path / "é é")(USE + eager) == [RIGHT, "[1.0, 1.0] 3"]


def test_an_op_compiles_and_is_then_found_in_the_cache(machine):
    call = "print(pt.op('f32[n]')(lambda x: x * 2)(np.float32([1, 2])))\n"
    assert machine(call) == machine(call, OPKILN_JIT=0) == ["[2. 4.]"]
    (entry,) = machine.cache.iterdir()
    intact = entry.read_bytes()
    entry.write_bytes(intact[:2000] + b"damage" + intact[2006:])
    clear = "from opkiln.aot.cli import main; main(['cache', 'clear'])"
    assert machine(call + clear)[:2] == ["[2. 4.]", "removed 0 entries, 0.0 MB"]  # It is loaded.
    assert entry.read_bytes() == intact
    assert machine.opkiln("cache", "clear").startswith("removed 1 entries")
    assert [*machine.cache.iterdir(), *machine.temporary.iterdir()] == []


@pytest.mark.parametrize("rows", [10, 2_000_000], ids=["read", "mapped"])
def test_a_loaded_artifact_is_built_again(machine, rows):
    for factor in (2, 3):
        write_module(machine.folder / f"{factor}/öps.py", OPS.format(rows=rows, factor=factor))
    code = """
    import pickle
    from opkiln.aot.cli import main
    ops = []
    for factor in "23":
        assert main(["build", f"{factor}/öps.py", "-o", "oüt put"]) == 0
        ops.append(pt.load("oüt put").look_up)
    ops.append(pickle.loads(pickle.dumps(ops[0])))
    print(*(op(7) for op in ops))
    """
    assert machine(code)[-1] == "14.0 21.0 14.0"
    assert {x.suffix for x in machine.temporary.iterdir()} == {".dll"}
    for copy in (copies := [*machine.temporary.iterdir()]):
        output("touch", "-d", "yesterday", copy)
    machine.opkiln("build", "2/öps.py", "-o", "oüt put")
    assert [x.name for x in machine.folder.glob("oüt put/*")] == ["öps.opkiln.dll"]
    machine("import pickle; pickle.loads(pickle.dumps(pt.load('oüt put')))")
    assert not any(x.exists() for x in copies)


def test_ctrl_c_ends_a_call_and_a_compilation(machine):
    code = """
    import signal, threading, time
    from opkiln.aot.building import compiler

    def interrupted(call):
        threading.Timer(0.5, signal.raise_signal, [signal.SIGINT]).start()
        try:
            call()
        except KeyboardInterrupt:
            return True

    signal.signal(signal.SIGINT, signal.default_int_handler)
    total = pt.op("i64")(lambda n: pt.sum(pt.arange(n) % 7))
    print(total(7 << 20), interrupted(lambda: total(1 << 55)), total(7 << 20))

    class Endless:
        def __reduce__(self):
            return time.sleep, (10_000,)

    (worker,) = compiler._idle
    print(interrupted(lambda: compiler.run("it", "object", Endless())), worker.process.poll())
    """
    assert machine(code) == [f"{21 << 20} True {21 << 20}", "True 1"]


def test_the_pool_s_workers_take_tasks(machine):
    code = """
    import ctypes, threading
    from opkiln.aot.runtime import native

    pointer = ctypes.pythonapi.PyCapsule_GetPointer
    pointer.restype = ctypes.POINTER(ctypes.c_void_p)
    pool = pointer(ctypes.py_object(native.POOL), b"opkiln.pool.1")
    Task = ctypes.CFUNCTYPE(None, ctypes.c_void_p, ctypes.c_int64, ctypes.c_int64)
    run = ctypes.CFUNCTYPE(None, ctypes.c_char_p, Task, ctypes.c_void_p, ctypes.c_int64)(pool[0])
    for count in 3, 2, 5:  # Between these, they sleep and park.
        pt.set_num_threads(count)
        meeting, met = threading.Barrier(count, timeout=60), []
        run(bytes(1024), Task(lambda *_: met.append(meeting.wait())), None, count)
        print(len(met))
        threading.Event().wait(0.1)
    """
    assert machine(code) == ["3", "2", "5"]


def test_a_project_builds_there(machine):
    project = example(machine.folder, "imagekit-standalone")
    write_module(project / "src/imagekit/kernels.py", OPS.format(rows=1000, factor=2))
    (project / "src/imagekit/__init__.py").write_text("")
    machine.opkiln("build", project / "pyproject.toml", "-o", ".")
    assert machine("from imagekit.kernels import look_up; print(look_up(7))") == ["14.0"]


@pytest.mark.sampled(0)
def test_opkiln_installs_from_its_source_there(tmp_path):
    source = copy_source(tmp_path / "söurce tree")
    python = wine.new_environment(
        tmp_path / "énv", "--no-build-isolation", source, _OPKILN_SHARDS="fill"
    )
    assert Machine(python, tmp_path / "é é")("print(pt.full(2, 7).tolist())") == ["[7, 7]"]


DRIVER = f"""
int cuDriverGetVersion(int *version) {{ return *version = 13010, 0; }}
int cuInit(void) {{ return 0; }}
int cuStreamQuery(void) {{ return {NOT_READY}; }}
"""


@needs(MINGW)
def test_python_and_generated_code_find_the_cuda_driver(machine):
    """Wine has no GPU, so the driver is a stand-in."""
    b = Module(X86_64_WINDOWS).function("query", I32, [], exported=True)
    b.return_(driver(b, "cuStreamQuery", 0))
    library = link([object_code(str(b.module))], X86_64_WINDOWS, python=False)
    (machine.folder / "query.dll").write_bytes(library)
    (machine.folder / "driver.c").write_text(DRIVER)
    output(MINGW, "-shared", "driver.c", "-o", "nvcuda.dll", cwd=machine.folder)
    code = """
    import ctypes
    from opkiln.aot.cuda import driver
    query = ctypes.CDLL(os.path.abspath("query.dll")).query
    try:
        driver.driver_version()
    except pt.DeviceError as error:
        print(query(), "nvcuda.dll" in str(error))
    os.add_dll_directory(os.getcwd())
    print(query(), driver.driver_version())
    """
    assert machine(code) == [f"{NOT_FOUND} True", f"{NOT_READY} 13.1"]
