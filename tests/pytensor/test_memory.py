"""Small results need no big temporaries."""

from support.processes import python

#: `x` takes 64 MB and `small` 16 MB. Each of these needs at most about 1 MB in NumPy.
EAGER = """
    x.T[i]; x.T[:, i]; x.T[i, i]; x[:, ::2][i]; x.reshape(-1, 2)[:, 0][i]; x.T.__setitem__(i, 1)
    x.T @ x[0]; x[:200, :2048].reshape(200, 8, 1, 256) @ x.reshape(-1, 256, 250)[:8]
    small.mean(); small.sum(0, dtype="f4"); x.sum(1, dtype="f8"); x.all(); x[:, ::2].max()
    x.__iadd__(x[0].copy()); x.T.__imul__(2); x.__setitem__(x[0] > 0, 1); x.T.fill(1)
    halves.sum(); halves.argmax(0); pt.broadcast_to(x[0, 0], x.shape).sum()
"""
#: These need their result, of 16 MB, too.
WITH_RESULTS = (
    "pt.exp(halves[:2000]); pt.tril(small); pt.clip(small, 2, 9); pt.eye(4000, dtype='u1')"
)
MEASURE = """
    def status(name):
        return int(open("/proc/self/status").read().split(name)[1].split()[0]) >> 10

    x, i = pt.ones((4000, 4000), "f4"), pt.asarray([5, 9])
    small, halves = x.astype("u1"), x.astype("f2")
    histogram = pt.op("u8[n]")(lambda x: np.histogram(x, 256, (0, 256)))
    histogram(small[0])
    results = []  # Or the next call could reuse their memory.
    for code in sys.argv[1:]:
        with open("/proc/self/clear_refs", "w") as file:
            file.write("5")
        before = status("VmHWM:")
        results.append(eval(code))
        print(status("VmHWM:") - before)
"""


def test_peak_memory():
    small = [x.strip() for line in EAGER.strip().splitlines() for x in line.split(";")]
    limits = dict.fromkeys([*small, "histogram(small.ravel())"], 12)
    limits |= dict.fromkeys(WITH_RESULTS.split("; "), 24)
    used = dict(zip(limits, map(int, python(MEASURE, *limits).split()), strict=True))
    assert not {code: size for code, size in used.items() if size > limits[code]}
