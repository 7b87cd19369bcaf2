"""A wheel's code runs for the function that it was built from, and for no other.

`OTHER_PYTHON` may name an interpreter of another version, with NumPy and opkiln, to run it on.
"""

import json
import os
import shutil
import sys
import textwrap

import pytest
from processes import output, python, write_module

HELPERS = """
from . import config

SHIFT = 1.0

def shifted(x):
    return x + SHIFT

def make_scaler(factor, offset=0.0):
    return lambda x: x * factor + offset
"""
CONFIG = "GAIN = 3.0\nUNUSED = 0\nLATE = 5.0\n"
#: Values of many kinds, each of which must match itself in another process.
ASSORTED = """
import abc, argparse, array, collections, contextlib, dataclasses, datetime, decimal, enum
import fractions, functools, itertools, operator, re, threading, types, typing, weakref

T = typing.TypeVar("T")

class Pair(typing.NamedTuple):
    x: float
    y: float = 2.0

class Level(enum.IntEnum):
    LOW = 1

class Style(enum.Flag):
    BOLD, THIN = 1, 2

class Base(abc.ABC, typing.Generic[T]):
    size: int = 3

    @abc.abstractmethod
    def apply(self, x: T) -> T: ...

@dataclasses.dataclass(frozen=True, slots=True, order=True)
class Slotted(Base[float]):
    gain: float = 2.0
    items: list = dataclasses.field(default_factory=list)

    def apply(self, x):
        return x * self.gain

class Shaped(typing.Protocol):
    def size(self) -> int: ...

class Options(typing.TypedDict):
    gain: float

@functools.singledispatch
def dispatched(x):
    return x

@dispatched.register
def _(x: int):
    return -x

@contextlib.contextmanager
def managed():
    yield

(LOOP := [1.0]).append(LOOP)
ALL = dict(
    pair=Pair(1.0), level=Level.LOW, style=Style.BOLD | Style.THIN, slotted=Slotted(), loop=LOOP,
    shaped=Shaped, options=Options, dispatched=dispatched, managed=managed, lock=threading.Lock(),
    vector=np.vectorize(managed), poly=np.poly1d([1, 2]), series=np.polynomial.Chebyshev([1, 2]),
    fraction=fractions.Fraction(1, 3), decimal=decimal.Decimal("0.1"), pattern=re.compile("a"),
    getter=operator.itemgetter(1), add=operator.add, date=datetime.date(2000, 1, 1),
    default=collections.defaultdict(list, a=[1]), queue=collections.deque([1]), info=np.finfo("f4"),
    proxy=types.MappingProxyType({"a": 1}), space=argparse.Namespace(a=1),
    packed=array.array("d", [1]),
    buffer=bytearray(b"a"), members={Level.LOW, Style.THIN, np.dtype("f4")}, alias=list[int],
    union=int | None, keyed={np.dtype("f4"): 1, (Level.LOW, 1): 2}, counter=itertools.count(),
    reference=weakref.ref(Pair), bound=np.add.reduce, sum=np.sum, ours=pt.sum, kind=np.float32,
    texts=np.array(["a", ""]), empty=np.str_(""), objects=np.array([None, Pair(1.0)], object),
    record=np.zeros(2, np.dtype("u1,f8", align=True)), long=np.ones(2, np.longdouble) / 3,
    masked=np.ma.array([1.0, 2.0], mask=[0, 1]), times=np.datetime64("2000"), sentinel=object(),
    rng=np.random.default_rng(), method=Slotted().apply, slot=(1).__add__,
)
"""
#: What ops in real packages reach, and the check must neither miss nor trip over.
HABITS = """
import contextvars, dataclasses, threading, time
from os import getenv
import outside

@dataclasses.dataclass
class Settings:
    gain: float = 2.0
    cache: str = os.path.expanduser("~/.cache")

    def __post_init__(self):
        self.created, self.log = time.time(), self.cache + os.path.expanduser("~")
        self.bias = self.hidden = 1.0

    def scale(self):
        return self.gain

    def age(self):
        return time.time() - self.created

@dataclasses.dataclass
class Size:
    width: int = 1

SETTINGS, SIZE, OTHER_SIZE, FIELD = Settings(), Size(), Size(), "hid" + str("den")
FACTORIALS, REGISTRY, OVERRIDES, TIMES = {0: 1, 1: 1}, {"abs": np.abs}, {"a": 1.0}, []
WEIGHTS, ORDERED = {key: 2.0 for key in set("abcdefgh")}, {"a": 1.0, "b": 2.0}
VARIABLE, LOCAL = contextvars.ContextVar("gain", default=2.0), threading.local()
LOCAL.gain, G, NAME = 2.0, 2.0, "DEMO_A"
INFO, LIMITS, ADD, CURVE = np.finfo("f4"), np.iinfo("u1"), np.polyadd, outside.Curve(2.0)

def factorial(n):
    if n not in FACTORIALS:
        FACTORIALS[n] = n * factorial(n - 1)
    return FACTORIALS[n]

def registered(name):
    if name not in REGISTRY:
        raise ValueError(name)
    return REGISTRY[name]

def timed(x, key="a"):
    start = time.perf_counter()
    try:
        x = x * WEIGHTS[key] * len(WEIGHTS) * OVERRIDES.get(key * 2, 1)
        return x * next(iter(ORDERED.values()))
    finally:
        TIMES.append(time.perf_counter() - start)

def forgiving(x):
    try:
        return registered("sin")(x)
    except ValueError:
        return x

def fields(x, s=SETTINGS):
    return x * s.scale() * hasattr(x, "shape") * (SIZE == OTHER_SIZE)

def more_fields(x, s=SETTINGS):
    return x * s.scale() * getattr(s, "bias", 0) * getattr(s, FIELD, 0)

def containers(x):
    return registered("abs")(timed(x)) * factorial(5) * ("absent" not in sys.modules)

def state(x, local=LOCAL, info=INFO, limits=LIMITS):
    x = x * VARIABLE.get() * local.gain * info.bits * limits.max * CURVE(1.0)
    return x * ADD([1.0, 2.0], [1.0]) * sys.modules[__name__].G

def reflected(x):
    return x * getattr(sys.modules[__name__], "G", 1)

def environment(x):
    x = x * float(os.environ.get(NAME, 2)) * (3 if "DEMO_B" in os.environ else 2)
    return x * float(getenv("DEMO_C", 2)) * float(os.getenv("DEMO_D", default="2"))
"""
#: A package that is not the project's.
OUTSIDE = """
class Curve:
    def __init__(self, slope):
        self._slope = slope

    def __call__(self, t):
        return self._slope * t
"""
KERNELS = '''
import collections, dataclasses, enum, functools, logging, math, pathlib, time, types
from . import assorted, config, habits, helpers
from .helpers import make_scaler, shifted

op = pt.op("f64[2]")
GAIN, ZERO, COUNT = 2.0, 0.0, 2
FROM_ENVIRONMENT = float(os.environ.get("DEMO_GAIN", 2))
PAIR, LIST, ARRAY = (1.0, 2.0), [1.0, 2.0], np.float64([1, 2])
TENSOR = pt.asarray([1.0, 2.0])
OPTIONS = {"gain": 2.0, "started": time.time()}
SPACE = types.SimpleNamespace(gain=2.0, process=os.getpid())
STEPS = {"first": np.exp, "second": lambda x: x + 1}
NAMES = {"a", "b", "c", "d"}
HERE, PATH = os.path.dirname(__file__), pathlib.Path(__file__).resolve()
WINDOW = np.exp(np.float64([0.3, 0.7]))
LOG = logging.getLogger(__name__)
ACTIVATION = np.tanh
Point = collections.namedtuple("Point", "x y")
ORIGIN = Point(1.0, 2.0)
_memo, _table = {}, None

class Mode(enum.Enum):
    UP, DOWN = 1.0, -1.0

@dataclasses.dataclass
class Layer:
    """Gone under -OO."""
    weight: float
    mode: Mode = Mode.UP
    BIAS = 0.5

    def __call__(self, x):
        return x * self.weight * self.sign + self.BIAS

    @property
    def sign(self):
        return self.mode.value

LAYER = Layer(2.0)

def doubled(x, by=2.0, *, plus=0.0):
    """Gone under -OO."""
    assert COUNT > 0
    return sum([x * by for _ in range(1)]) + plus

def remembered(n):
    global _table
    if _table is None:
        _table = np.ones(2)
    return _memo.setdefault(n, np.arange(n)) * _table

@functools.lru_cache
def cached():
    return GAIN

def logged(function):
    @functools.wraps(function)
    def wrapper(x):
        LOG.debug("%s in %s", function.__name__, HERE)
        return function(x)
    return wrapper

@op
def plain(x):
    return x * GAIN + np.copysign(1, ZERO) * COUNT + FROM_ENVIRONMENT

@op
def data(x):
    x = x * PAIR[0] + np.array(LIST) + ARRAY + TENSOR + OPTIONS["gain"] + OPTIONS.get("bias", 0)
    x = x + SPACE.gain + len(NAMES) + WINDOW + ORIGIN.y + len(PATH.with_suffix('').name)
    return x + len(os.path.basename(os.path.dirname(__file__))) + math.pi

@op
@logged
def calls(x):
    from .config import LATE
    x = doubled(shifted(x)) * config.GAIN + LATE + abs(-1) + cached() + remembered(2)
    for step in STEPS.values():
        x = step(x / 100)
    return ACTIVATION(x) + float(os.environ.get("DEMO_BIAS", 0))

various = op(lambda x: x * len(assorted.ALL) * bool(dir(x)))
fields, more_fields, containers = map(op, [habits.fields, habits.more_fields, habits.containers])
state, environment, forgiving = map(op, [habits.state, habits.environment, habits.forgiving])
reflected = op(habits.reflected)
inlining = op(lambda x: plain(x) + 1)
closure = op(make_scaler(float(os.environ.get("DEMO_FACTOR", 2))))
partial = op(functools.partial(doubled, by=float(os.environ.get("DEMO_BY", 3))))
instance = op(LAYER)
twin = op((lambda x: x + x) if os.environ.get("DEMO_TWIN") else (lambda x: x * x))
foreign = op(np.cos if os.environ.get("DEMO_COS") else np.sin)
typed = pt.op(os.environ.get("DEMO_SIGNATURE", "f64[2]"))(lambda x: -x)
generated = op(eval(os.environ.get("DEMO_FORMULA", "lambda x: x - 1")))
isolated = op(eval(os.environ.get("DEMO_FORMULA", "lambda x: x - c"), {"c": GAIN}))
'''
#: Prints, for each op, "right" or what stopped it.
REPORT = """
import json
import demo.kernels as k
def report(name):
    op, x = getattr(k, name), np.float64([3, 4])
    try:
        return "right" if np.allclose(op(x), op.__wrapped__(x), 1e-12, 0) else "wrong"
    except pt.BuildError as error:
        return str(error).partition("code for it, but ")[2].partition(" since")[0] or str(error)
"""
#: An op, a change before its first call, and what the error then names.
CHANGES = [
    ("plain", "k.GAIN = 5.0", "kernels.py:GAIN"),
    ("plain", "k.GAIN = np.nextafter(2.0, 3).item()", "kernels.py:GAIN"),
    ("plain", "k.ZERO = -0.0", "kernels.py:ZERO"),
    ("plain", "k.COUNT = 2.0", "kernels.py:COUNT"),
    ("inlining", "k.GAIN = 5.0", "kernels.py:GAIN"),
    ("inlining", "k.plain = k.twin", "kernels.py:plain"),
    ("data", "k.PAIR = (2.0, 2.0)", "kernels.py:PAIR"),
    ("data", "k.LIST[1] = 7.0", "kernels.py:LIST"),
    ("data", "k.ARRAY[1] += 1e-12", "kernels.py:ARRAY"),
    ("data", "k.ARRAY = k.ARRAY.reshape(2, 1)", "kernels.py:ARRAY"),
    ("data", "k.TENSOR[0] = 7", "kernels.py:TENSOR.<elements>"),
    ("data", "k.WINDOW *= 1 + 1e-13", "kernels.py:WINDOW"),
    ("data", "k.OPTIONS['gain'] = 7.0", "kernels.py:OPTIONS['gain']"),
    ("data", "k.OPTIONS['bias'] = 7.0", "kernels.py:OPTIONS['bias']"),
    ("data", "k.SPACE.gain = 7.0", "kernels.py:SPACE.gain"),
    ("data", "k.NAMES.add('e')", "kernels.py:NAMES"),
    ("data", "k.ORIGIN = k.Point(1.0, 3.0)", "kernels.py:ORIGIN.y"),
    ("calls", "k.shifted = k.doubled", "kernels.py:shifted"),
    ("calls", "k.shifted = lambda x: x", "kernels.py:shifted"),
    ("calls", "k.shifted.__code__ = (lambda x: x).__code__", "kernels.py:shifted"),
    ("calls", "k.helpers.SHIFT = 7.0", "helpers.py:SHIFT"),
    ("calls", "k.config.GAIN = 7.0", "kernels.py:config.GAIN"),
    ("calls", "k.config.LATE = 7.0", "kernels.py:import .config.LATE"),
    ("calls", "k.doubled.__defaults__ = (7.0,)", "kernels.py:doubled.__defaults__"),
    ("calls", "k.doubled.__kwdefaults__['plus'] = 7.0", "kernels.py:doubled.__defaults__"),
    ("calls", "k.abs = np.negative", "kernels.py:abs"),
    ("calls", "k.GAIN = 7.0", "kernels.py:GAIN"),
    ("calls", "k.ACTIVATION = pt.sin", "kernels.py:ACTIVATION"),
    ("calls", "k.STEPS['first'] = np.sin", "kernels.py:STEPS.values.__self__['first']"),
    ("calls", "k._table = np.zeros(2)", "kernels.py:_table"),
    ("calls", "k._memo[2] = np.zeros(2)", "kernels.py:_memo[2]"),
    ("calls", "os.environ['DEMO_BIAS'] = '1'", "kernels.py:os.environ['DEMO_BIAS']"),
    ("instance", "k.LAYER.weight = 7.0", "kernels.py:instance.weight"),
    ("instance", "k.LAYER.mode = k.Mode.DOWN", "kernels.py:instance.__class__.mode"),
    ("instance", "k.Layer.BIAS = 7.0", "kernels.py:instance.__class__.BIAS"),
]
CHANGES += [
    ("various", f"k.assorted.{change}", f"kernels.py:assorted.ALL{label}")
    for change, label in [
        ("ALL['pair'] = k.assorted.Pair(3.0)", "['pair'][0]"),
        ("ALL['style'] = k.assorted.Style.BOLD", "['style'].name"),
        ("ALL['slotted'].items.append(1)", "['slotted'].items"),
        ("dispatched.register(float, abs)", "['dispatched']"),
        ("ALL['poly'][0] = 7", "['poly'].coeffs"),
        ("ALL['fraction'] *= 2", "['fraction'].numerator"),
        ("ALL['decimal'] *= 2", "['decimal']"),
        ("ALL['default']['a'] += [1]", "['default']['a']"),
        ("ALL['space'].a = 2", "['space'].__dict__"),
        ("ALL['masked'].mask[0] = True", "['masked'].mask"),
        ("ALL['long'][0] = 1", "['long']"),
        ("ALL['bound'] = np.multiply.reduce", "['bound'].__self__"),
    ]
]
CHANGES += [
    (name, change.replace("h.", "k.habits."), label)
    for name, change, label in [
        ("fields", "h.SETTINGS.gain = 7.0", "kernels.py:fields.__defaults__[0][0].gain"),
        ("fields", "h.SIZE.width = 7", "habits.py:SIZE.width"),
        ("more_fields", "del h.SETTINGS.bias", "kernels.py:more_fields.__defaults__[0][0]"),
        ("more_fields", "del h.SETTINGS.hidden", "kernels.py:more_fields.__defaults__[0][0]"),
        ("containers", "h.FACTORIALS[4] = 7", "habits.py:FACTORIALS[4]"),
        ("containers", "del h.FACTORIALS[1]", "habits.py:FACTORIALS"),
        ("containers", "h.REGISTRY['abs'] = np.sin", "habits.py:REGISTRY['abs']"),
        ("containers", "h.OVERRIDES['aa'] = 7.0", "habits.py:OVERRIDES"),
        ("containers", "h.ORDERED = {'b': 2.0, 'a': 1.0}", "habits.py:ORDERED.values.__self__"),
        ("forgiving", "h.REGISTRY['sin'] = np.sin", "habits.py:REGISTRY"),
        ("reflected", "h.G = 7.0", "habits.py:sys.modules['demo.habits'].G"),
        ("state", "h.VARIABLE.set(7.0)", "habits.py:VARIABLE.get.__self__.get()"),
        ("state", "h.LOCAL.gain = 7.0", "kernels.py:state.__defaults__[0][0].__dict__"),
        ("state", "h.CURVE._slope = 7.0", "habits.py:CURVE._slope"),
        ("state", "h.ADD = np.polynomial.polynomial.polyadd", "habits.py:ADD"),
        ("state", "h.G = 7.0", "habits.py:sys.modules['demo.habits'].G"),
        (
            "state",
            "h.state.__defaults__ = h.LOCAL, np.finfo('f8'), h.LIMITS",
            "kernels.py:state.__defaults__[0][1].dtype",
        ),
        (
            "state",
            "h.state.__defaults__ = h.LOCAL, h.INFO, np.iinfo('u2')",
            "kernels.py:state.__defaults__[0][2].dtype",
        ),
    ]
]
CHANGES += [
    ("environment", f"os.environ['DEMO_{n}'] = '7'", f"habits.py:os.environ['DEMO_{n}']")
    for n in "ABCD"
]
#: And changes that are nothing to it.
HARMLESS = [
    ("plain", "k.PAIR = k.shifted = None"),
    ("plain", "k.GAIN = 5.0; assert report('plain') != 'right'; k.GAIN = 2.0"),
    ("plain", "import importlib; importlib.reload(k)"),
    ("data", "k.OPTIONS['other'] = k.SPACE.other = 1; k.LIST = [1.0, 2.0]"),
    ("data", "k.WINDOW = np.nextafter(k.WINDOW, 0)"),
    ("calls", "k.config.UNUSED = 1; k.LOG.setLevel(40)"),
    ("calls", "k.calls.__wrapped__(np.ones(2)); k._memo[9] = 0"),
    ("containers", "k.habits.factorial(9); k.habits.timed(1.0); k.habits.REGISTRY['sin'] = np.sin"),
    ("containers", "k.habits.WEIGHTS = dict(reversed(k.habits.WEIGHTS.items()))"),
    ("fields", "k.habits.SETTINGS.bias = k.habits.SETTINGS.new = 7.0"),
]


@pytest.fixture(scope="module")
def built(tmp_path_factory):
    folder = tmp_path_factory.mktemp("prebuilt")
    modules = {"__init__": "", "helpers": HELPERS, "config": CONFIG, "kernels": KERNELS}
    for name, code in (modules | {"assorted": ASSORTED, "habits": HABITS}).items():
        write_module(folder / f"tree/demo/{name}.py", code)
    write_module(folder / "elsewhere/outside.py", OUTSIDE)
    (folder / "pyproject.toml").write_text('[tool.opkiln]\nmodules = ["demo.kernels"]')
    plugin = ("-B", "-m", "opkiln.aot.plugins.prebuild")
    output(sys.executable, *plugin, "pyproject.toml", "tree", cwd=folder, PYTHONPATH="elsewhere")
    shutil.copy(folder / "elsewhere/outside.py", folder / "tree")
    return folder / "tree"


@pytest.fixture
def site(built, tmp_path):
    return shutil.copytree(built, tmp_path / "another place")


def without_compiler(site, code, *flags, **settings):
    settings |= {"OPKILN_JIT": 0, "OPKILN_CACHE_DIR": site / "cache", "PYTHONDONTWRITEBYTECODE": ""}
    interpreter = (os.environ.get("OTHER_PYTHON", sys.executable), *flags)
    return python(REPORT + textwrap.dedent(code), interpreter=interpreter, cwd=site, **settings)


def after_each(site, changes):
    """Each change is made in a process of its own."""
    code = f"""
    for name, change in {[case[:2] for case in changes]}:
        if os.fork() == 0:
            exec(change)
            print(report(name), flush=True)
            os._exit(0)
        os.wait()
    """
    return without_compiler(site, code).splitlines()


def stopped(site, *flags, **settings):
    code = "print(json.dumps({name: report(name) for name in dir(pt.load('demo'))}))"
    reports = json.loads(without_compiler(site, code, *flags, **settings))
    return {name: text for name, text in reports.items() if text != "right"}


def test_a_change_before_the_first_call_is_seen(site):
    assert after_each(site, CHANGES) == [f"{label} has changed" for *_, label in CHANGES]


def test_a_change_that_the_op_does_not_read_is_ignored(site):
    assert after_each(site, HARMLESS) == ["right"] * len(HARMLESS)


def test_another_home_and_hash_seed_do_not_matter(site):
    assert stopped(site, HOME=site, PYTHONHASHSEED=7) == {}


def test_what_the_environment_chose_at_import_is_seen(site):
    settings = {"GAIN": 7, "FACTOR": 7, "BY": 7, "TWIN": 1, "COS": 1, "SIGNATURE": "f64[n]"}
    assert stopped(site, **{f"DEMO_{name}": value for name, value in settings.items()}) == {
        "plain": "kernels.py:FROM_ENVIRONMENT has changed",
        "inlining": "kernels.py:FROM_ENVIRONMENT has changed",
        "closure": "kernels.py:closure.<locals>.factor has changed",
        "partial": "kernels.py:partial.keywords has changed",
        "twin": "kernels.py:twin has changed",
        "foreign": "kernels.py:foreign has changed",
        "typed": "the signature of typed has changed",
    }


@pytest.mark.skipif("OTHER_PYTHON" in os.environ, reason="its bytecode is not comparable")
def test_a_function_from_eval_is_known_by_its_bytecode(site):
    assert stopped(site, DEMO_FORMULA="lambda x: x + 1") == {
        name: f"kernels.py:{name} has changed" for name in ("generated", "isolated")
    }


@pytest.mark.parametrize("flag", ["-s", "-O", "-OO", "-Xno_debug_ranges"])
def test_the_interpreter_s_options_do_not_matter(site, flag):
    assert stopped(site, flag) == {}


def test_bytecode_without_its_source_is_trusted(site):
    executable = os.environ.get("OTHER_PYTHON", sys.executable)
    output(executable, "-m", "compileall", "-b", "demo", cwd=site)
    for source in site.glob("demo/*.py"):
        source.unlink()
    assert stopped(site) == {}
    assert stopped(site, DEMO_TWIN=1) == {"twin": "kernels.py:twin has changed"}


def test_the_check_imports_little(site):
    code = """
    pt.load("demo").calls
    before = set(sys.modules)
    k.calls(np.ones(2))
    print(*sorted(set(sys.modules) - before))
    """
    walk = (f"provenance.{name}" for name in ("digests", "fingerprint", "reads", "values"))
    names = ("installed", "provenance", *walk, "shipped")
    assert without_compiler(site, code).split() == [
        *(f"opkiln.aot.{name}" for name in names),
        "opkiln.pytensor.lazy",
    ]


EDIT = """
import importlib, pathlib
def edit(module, old, new):
    file = pathlib.Path(module.__file__)
    file.write_text(file.read_text().replace(old, new))
"""


def test_a_function_from_an_edit_is_seen_after_the_edit_is_undone(site):
    code = """
    assert report("calls") == "right"
    edit(k, "x * GAIN +", "x / GAIN  +")
    importlib.reload(k)
    print(report("plain"))
    edit(k, "x / GAIN  +", "x * GAIN +")
    print(report("plain"))
    importlib.reload(k)
    print(report("plain"))
    """
    printed = without_compiler(site, EDIT + textwrap.dedent(code)).splitlines()
    assert printed == ["kernels.py has changed", "kernels.py:plain has changed", "right"]


def test_bytecode_that_python_wrongly_takes_for_current_is_seen(site):
    source = site / "demo/helpers.py"
    text, second = source.read_text(), int(source.stat().st_mtime) + 1000
    source.write_text(text.replace("x + SHIFT", "x - SHIFT"))
    os.utime(source, (second, second))
    without_compiler(site, "")
    source.write_text(text)
    os.utime(source, (second, second + 0.5))
    assert stopped(site) == {"calls": "kernels.py:shifted has changed"}


def test_a_changed_op_is_compiled_and_one_that_has_run_stays(site):
    code = """
    import pickle
    k.GAIN = 5.0
    print(report("plain"))
    k.GAIN = 2.0
    assert k.plain.__dask_tokenize__()[0] != pt.load("demo").plain.__dask_tokenize__()[0]
    first = k.instance(np.ones(2))
    k.LAYER.weight = 7.0
    print(*first, *pickle.loads(pickle.dumps(k.instance))(np.ones(2)))
    """
    assert python(REPORT + textwrap.dedent(code), cwd=site) == "right\n2.5 2.5 2.5 2.5"


def test_an_artifact_without_fingerprints_is_checked_against_its_source(site):
    code = """
    import demo.kernels as k
    from opkiln.aot.building import build, sources, targets
    from opkiln.aot.format import artifact
    files = artifact.read("demo/kernels.opkiln.so")[0].manifest["sources"]
    funcs = sources.ops_in("k", {n: vars(k)[n] for n in ("calls", "plain", "inlining")}).funcs
    data = build.Job("k", funcs, targets.this_cpu(), sources=files).build()
    open("demo/kernels.opkiln.so", "wb").write(data)
    """
    python(code, cwd=site)
    changes = [
        ("calls", "", "right"),
        ("inlining", "k.LIST = None", "right"),
        ("calls", "k.helpers.SHIFT = 7.0", "helpers.py:SHIFT has changed"),
        ("calls", "k.doubled = k.shifted", "kernels.py:doubled has changed"),
        (
            "inlining",
            f"{EDIT}edit(k, 'x * GAIN', 'x / GAIN '); importlib.reload(k)\n"
            "edit(k, 'x / GAIN ', 'x * GAIN')",
            "kernels.py:plain has changed",
        ),
    ]
    assert after_each(site, changes) == [expected for *_, expected in changes]
