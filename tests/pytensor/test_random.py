"""A random draw is a constant only where the plain function would repeat it too."""

import copy
import functools
import gc
import math
import random
import secrets
import statistics
import sys
import tempfile
import threading
import types
import uuid
from concurrent.futures import ThreadPoolExecutor
from random import gauss

import numpy as np
import pytest
from numpy.random import PCG64, Generator, RandomState, default_rng, normal, seed
from processes import python, write_module

import opkiln.pytensor as pt
from opkiln.aot.building.sources import read_source
from opkiln.pytensor.tracing.draws import generators, observing
from opkiln.pytensor.tracing.draws.purity import cannot_draw

RNG, LEGACY, PYTHON = default_rng(0), RandomState(0), random.Random(0)
STREAMS = {"noise": default_rng(1), "all": [types.SimpleNamespace(rng=default_rng(2))]}
LOCAL = threading.local()
LOCAL.rng = default_rng(3)
BOUND, PARTIAL = default_rng(4).normal, functools.partial(default_rng(5).normal, 0, 1)
SEQUENCE = np.random.SeedSequence(0)
MANY = [default_rng(n) for n in range(1000)]
VECTORIZED, ENDLESS = np.vectorize(random.gauss), map(random.gauss, iter(int, 1), iter(int, 1))
MAKE, FIXED, FIXED_LEGACY = functools.partial(default_rng, 0), PCG64(0).state, LEGACY.get_state()
SIZE = 3
TRACER = sys.gettrace()


class Dropout:
    def __init__(self, rng):
        self.rng, self.draw = rng, rng.random

    @property
    def source(self):
        return self.rng


LAYERS = [Dropout(default_rng(6))]
LAYER = Dropout(default_rng(7))


def same(x):
    return x


def drawn_from(generator):
    return generator.random()


def shuffled():
    items = [1.0, 2.0, 3.0]
    np.random.shuffle(items)
    return np.array(items)


def swallowed():
    try:
        return normal()
    except TypeError:
        return 0.0


def before_seeding():
    first = np.random.rand()
    np.random.seed(0)
    return first


def seeded_for_a_while(then):
    saved = np.random.get_state()
    np.random.seed(0)
    value = np.random.rand()
    np.random.set_state(saved)
    return value + then()


def spare_normal():
    return SPARE.standard_normal()


def after_a_long_loop():
    total = 0
    for i in range(12_000):
        total += i
    return BOUND()


def made_after_a_long_loop(seed):
    total = 0
    for i in range(3000):
        total += i
    return default_rng(seed).random()


def with_state(generator, state):
    generator.bit_generator.state = state
    return generator.random()


def in_a_pool():
    with ThreadPoolExecutor(1) as pool:
        return pool.submit(lambda: RNG.random(3)).result()


def spawned():
    sequence = np.random.SeedSequence(0)
    gc.collect(0)
    first, second = map(default_rng, sequence.spawn(2))
    return first.random() + second.random()


def after_a_bad_seed():
    try:
        return default_rng(-1).random()
    except ValueError:
        return pt.fori_loop(0, 2, lambda i, y: y + 1, 0.0)


def set_up_late():
    global LATE
    LATE = copy.deepcopy(RNG)


def from_a_late_global():
    set_up_late()
    return LATE.random(np.zeros(3).shape)


def with_temporary_file():
    with tempfile.NamedTemporaryFile() as file:
        return float(bool(file.name + uuid.uuid4().hex))


(SPARE := RandomState(0)).standard_normal()
UNSEEDED = [
    lambda: np.random.normal(size=3),
    lambda: np.random.rand(3) + np.zeros(3),
    lambda: np.random.ranf(),
    lambda: getattr(np.random, "".join("rand"))(),
    lambda: normal(),
    lambda: RNG.normal(size=3),
    lambda: RNG.bit_generator.random_raw() / 2,
    lambda: LEGACY.rand(),
    lambda: STREAMS["noise"].random(),
    lambda: STREAMS["all"][SIZE - 3].rng.random(),
    lambda: LOCAL.rng.random(),
    lambda: BOUND(),
    lambda: PARTIAL(),
    lambda: LAYER.draw(),
    lambda: LAYER.source.random(),
    lambda: LAYERS[SIZE - 3].draw(),
    lambda: np.array(list(map(RNG.normal, range(3)))),
    lambda: np.array([RNG.normal() for _ in range(3)]),
    lambda: drawn_from(RNG),
    lambda: default_rng().normal(),
    lambda: np.random.default_rng(None).normal(),
    lambda: np.random.default_rng(*[None]).normal(),
    lambda: default_rng(RNG).normal(),
    lambda: default_rng(np.random.randint(9)).normal(),
    lambda: default_rng(np.random.SeedSequence()).normal(),
    lambda: functools.partial(default_rng)().normal(),
    lambda: RandomState().rand(),
    lambda: Generator(PCG64()).random(),
    lambda: Generator(RNG.bit_generator).random(),
    lambda: RNG.spawn(1)[0].random(),
    lambda: default_rng().spawn(1)[0].random(),
    lambda: default_rng(SEQUENCE.spawn(1)[0]).random(),
    lambda: same(LAYER).rng.random(),
    lambda: getattr(LAYER, "".join("rng")).random(),
    lambda: np.random.seed() or np.random.rand(),
    lambda: np.random.seed(0) or seed(None) or normal(),
    lambda: np.random.seed(abs(1) + np.random.randint(9)) or normal(),
    lambda: (np.random.seed(0) if SIZE > 5 else None) or normal(),
    lambda: np.random.seed(0) or RNG.normal(),
    lambda: random.seed(0) or normal(),
    lambda: np.random.seed(0) or random.random(),
    lambda: random.random(),
    lambda: random.choice([1.0, 2.0]),
    lambda: gauss(0, 1),
    lambda: PYTHON.uniform(0, 1),
    lambda: random.Random().random(),
    lambda: random.seed() or random.random(),
    lambda: random.SystemRandom().random(),
    lambda: random.SystemRandom(0).randrange(9),
    lambda: secrets.randbelow(9),
    lambda: statistics.NormalDist().samples(1)[0],
    lambda: seeded_for_a_while(np.random.rand),
    lambda: MANY[SIZE + 500].random(3),
    lambda: VECTORIZED(np.zeros(3), 1),
    lambda: next(ENDLESS),
    lambda: (RandomState if SIZE > 5 else default_rng)().random(),
    lambda: drawn_from(*map(default_rng, [None])),
    lambda: RNG.bit_generator.jumped().random_raw() / 2,
    lambda: copy.deepcopy(LEGACY).rand(),
    lambda: with_state(default_rng(0), RNG.bit_generator.state),
    lambda: made_after_a_long_loop(None),
    in_a_pool,
    shuffled,
    swallowed,
    before_seeding,
    spare_normal,
    after_a_long_loop,
    from_a_late_global,
]
SEEDED = [
    lambda: np.random.seed(0) or np.random.normal(size=3),
    lambda: seed(seed=abs(-1)) or normal(size=3) + np.zeros(3),
    lambda: np.random.seed([1, 2]) or shuffled(),
    lambda: np.random.default_rng(0).normal(size=3),
    lambda: drawn_from(default_rng([1, 2])),
    lambda: default_rng(default_rng(0).integers(9)).random(),
    lambda: default_rng(np.random.SeedSequence(7)).random(),
    lambda: drawn_from(default_rng(0).spawn(2)[1]),
    lambda: default_rng(SEQUENCE).random(),
    lambda: drawn_from(default_rng(np.random.SeedSequence(7).spawn(2)[1])),
    lambda: Dropout(default_rng(0)).source.random(),
    lambda: np.array([default_rng(n).random() for n in range(3)]),
    lambda: RandomState(0).rand(3),
    lambda: drawn_from(np.random.RandomState(seed=0)),
    lambda: drawn_from(Generator(PCG64(0).jumped())),
    lambda: LEGACY.seed(0) or LEGACY.randn(3),
    lambda: random.seed(0) or random.random() + gauss(0, 1),
    lambda: drawn_from(random.Random("text")),
    lambda: PYTHON.seed(0) or PYTHON.random(),
    lambda: statistics.NormalDist().samples(1, seed=0)[0],
    lambda: seeded_for_a_while(float),
    lambda: [default_rng(), RandomState(), random.Random(), copy.deepcopy(RNG), normal] and 1.0,
    lambda: normal() if SIZE > 5 else 1.0,
    lambda: drawn_from(MAKE()),
    lambda: drawn_from((RandomState if SIZE > 5 else default_rng)(0)),
    lambda: drawn_from((RandomState if SIZE < 5 else default_rng)(0)),
    lambda: drawn_from(Generator(getattr(np.random, "".join("PCG64"))(0))),
    lambda: drawn_from(Generator(np.random.Philox(key=5))),
    lambda: drawn_from(copy.deepcopy(default_rng(0))),
    lambda: with_state(RNG, FIXED),
    lambda: with_state(default_rng(), FIXED),
    lambda: LEGACY.set_state(FIXED_LEGACY) or LEGACY.rand(),
    lambda: made_after_a_long_loop(0),
    spawned,
    after_a_bad_seed,
    with_temporary_file,
]


def line_of(function):
    return str(function.__code__.co_firstlineno)


@pytest.fixture
def idle_thread():
    """With it, a change in NumPy's global generator does not by itself show a draw."""
    stop = threading.Event()
    (thread := threading.Thread(target=stop.wait)).start()
    yield
    stop.set()
    thread.join()


@pytest.mark.parametrize("draw", UNSEEDED, ids=line_of)
def test_a_draw_that_the_op_has_not_seeded_is_refused(draw, idle_thread):
    np.random.seed(0), random.seed(0)
    with pytest.raises(TypeError, match=r"\.py:\d+ draws from a random generator that the op has"):
        pt.op("f64[3]")(lambda x: x + draw()).ir()
    assert (gc.isenabled(), sys.gettrace()) == (True, TRACER)


def test_a_seeded_draw_is_the_plain_function_s(idle_thread):
    np.random.seed(0)
    op = pt.op("f64[3]")(lambda x: tuple(x + draw() for draw in SEEDED))
    np.testing.assert_array_equal(op(np.zeros(3)), op.__wrapped__(np.zeros(3)))


@pytest.mark.parametrize("draw", SEEDED, ids=line_of)
def test_a_seeded_draw_needs_no_other_s_seed(draw):
    texts = [pt.op("f64[3]")(lambda x: x + draw()).ir() for _ in range(2)]
    assert texts[0] == texts[1]


def test_the_error_names_the_line():
    def jitter(x):
        y = x * 2
        noise = RNG.normal(
            size=3,
        )
        return y + noise

    with pytest.raises(TypeError, match=rf"jitter: .*:{int(line_of(jitter)) + 2} draws from"):
        pt.op("f64[3]")(jitter)(np.zeros(3))


def test_a_library_s_draw_is_blamed_on_the_user_s_line():
    stats = pytest.importorskip("scipy.stats")
    with pytest.raises(TypeError, match=r"test_random.py:\d+ draws from"):
        pt.op("f64[3]")(lambda x: x + stats.norm.rvs(size=3)).ir()
    assert pt.op("f64[3]")(lambda x: x + stats.norm.rvs(size=3, random_state=0)).ir()
    assert pt.op("f64[3]")(lambda x: x + stats.qmc.Sobol(3, seed=0).random(1)[0]).ir()


LOOPS = {
    "fori_loop": lambda step, x: pt.fori_loop(0, 3, lambda i, y: step(y), x),
    "scan": lambda step, x: pt.scan(lambda y, _: (step(y), None), x, x)[0],
    "while_loop": lambda step, x: pt.while_loop(lambda y: y < 2, step, x),
}


@pytest.mark.parametrize("loop", LOOPS.values(), ids=LOOPS)
def test_a_loop_s_body_must_seed_for_itself(loop):
    def outside(x):
        rng = default_rng(0)
        return loop(lambda y: y + rng.random(), x)

    def globally(x):
        random.seed(0)
        return loop(lambda y: y + random.random(), x)

    def afterwards(x):
        return loop(lambda y: seed(0) or y + 1, x) + normal()

    def inside(x):
        rng = default_rng(0)
        step = rng.random()
        return loop(lambda y: y + step + default_rng(1).random(), x) + rng.random()

    for function in (outside, globally):
        with pytest.raises(TypeError, match=r"py:\d+ draws random numbers in the body of a loop"):
            pt.op("f64[3]")(function).ir()
    with pytest.raises(TypeError, match="has not seeded"):
        pt.op("f64[3]")(afterwards).ir()
    expected = inside(pt.zeros(3))
    np.testing.assert_allclose(pt.op("f64[3]")(inside)(np.zeros(3)), expected, 1e-15)


def test_an_inlined_op_shares_its_caller_s_seed():
    inner = pt.op("f64[3]")(lambda x: x + normal())
    assert pt.op("f64[3]")(lambda x: seed(0) or inner(x)).ir()
    for function in (inner, lambda x: seed(0) or x + inner(np.zeros(3))):
        with pytest.raises(TypeError, match="has not seeded"):
            pt.op("f64[3]")(function).ir()


def test_another_thread_s_draws_are_not_the_op_s():
    def draw():
        for _ in range(2):
            turn.wait()
            normal(), random.random(), RNG.random(), LAYER.draw(), default_rng().random()
            turn.wait()

    def scale(layer):
        return int(layer is LAYER)

    def function(x):
        turn.wait(), turn.wait()
        x = x * scale(LAYER) + np.random.default_rng(0).random() + random.Random(0).random()
        return pt.fori_loop(0, 2, lambda i, y: (turn.wait(), turn.wait(), y + 1)[2], x)

    turn = threading.Barrier(2, timeout=60)
    (thread := threading.Thread(target=draw)).start()
    assert pt.op("f64[3]")(function).ir()
    thread.join()


def test_draws_at_import_and_the_first_use_of_numpy_s_module(tmp_path):
    write_module(tmp_path / "late.py", "WEIGHT = np.random.rand(); rng = np.random.default_rng(0)")
    code = """
    def attempt(function):
        try:
            print(bool(pt.op("f64[]")(function).ir()), "numpy.random" in sys.modules)
        except TypeError as error:
            print(str(error).partition("random generator")[2][:27])
    attempt(lambda x: x + 1)
    if os.fork() == 0:
        attempt(lambda x: x + np.random.rand())
        sys.exit()
    os.wait()
    attempt(lambda x: x + __import__("late").WEIGHT)
    import late, numpy.matlib
    attempt(lambda x: x + late.rng.random())
    attempt(lambda x: x + numpy.matlib.rand(1).item())
    """
    refused = " that the op has not seeded"
    printed = python(code, cwd=tmp_path, PYTHONUNBUFFERED=1).splitlines()
    assert printed == ["True False", refused, "True True", refused, refused]


def test_only_a_trace_that_could_draw_is_watched():
    def helper(x, scale=(2, np.pi)):
        return np.linalg.norm(pt.exp(x) * scale[0]) + math.pi + abs(SIZE) + np.tanh(x) + np.ones(3)

    inner = pt.op("f64[3]")(functools.partial(helper, scale=[1]))
    assert cannot_draw(lambda x: inner(x).astype(np.float32) + pt.sum(x, dtype=pt.float64))
    assert not any(map(cannot_draw, [*UNSEEDED, *SEEDED]))


def test_a_function_that_is_yet_to_be_imported_cannot_draw():
    code = """
    from opkiln.pytensor.tracing.draws.purity import cannot_draw
    print("softmax" in vars(pt), cannot_draw(lambda x: pt.softmax(x)))
    """
    assert python(code) == "False True"


def test_watching_does_not_grow_with_a_table_or_with_the_draws(monkeypatch):
    def counted(function):
        return lambda *arguments: work.append(1) or function(*arguments)

    def function(x):
        seed(0)
        rng = default_rng(0)
        return x + sum([table[k][0].real + rng.random() + normal() for k in range(len(table))])

    monkeypatch.setattr(generators, "_parts", counted(generators._parts))
    monkeypatch.setattr(observing._FrameTracer, "_begin", counted(observing._FrameTracer._begin))
    counts = []
    for size in (5000, 20_000):
        table, work = [(float(k), k) for k in range(size)], []
        pt.op("f64[3]")(function).ir()
        counts.append(len(work))
    assert counts[1] < 1.1 * counts[0]
    assert cannot_draw(lambda x: x + table[0][0])


@pytest.mark.parametrize("threshold", [0, 1])
def test_it_does_not_matter_when_the_collector_runs(threshold):
    before = gc.get_threshold()
    gc.set_threshold(threshold, 10**6, 10**6)
    try:
        assert pt.op("f64[3]")(lambda x: x + spawned() + MAKE().random()).ir()
        with pytest.raises(TypeError, match="has not seeded"):
            pt.op("f64[3]")(lambda x: x + default_rng().random()).ir()
    finally:
        gc.set_threshold(*before)


def test_a_module_with_a_standard_name_is_watched(tmp_path):
    path = write_module(
        tmp_path / "wave.py", "f = pt.op('f64[]')(lambda x: np.random.default_rng().random())"
    )
    with pytest.raises(TypeError, match=r"wave.py:4 draws from"):
        read_source(str(path))


def test_a_debugger_keeps_its_events():
    def function(x):
        y = x + 1
        return y + RNG.random()

    def debugger(frame, event, _):
        if frame.f_code is function.__code__:
            events.append(event)
            return debugger
        return None

    events = []
    sys.settrace(debugger)
    try:
        with pytest.raises(TypeError, match="has not seeded"):
            pt.op("f64[3]")(function).ir()
        assert sys.gettrace() is debugger
    finally:
        sys.settrace(TRACER)
    assert events == ["call", "line", "line", "return"]
