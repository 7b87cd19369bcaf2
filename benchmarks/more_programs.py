"""More kinds of loop than `programs.py` has. Run `compare_programs.py --suite more_programs`."""

import math

import numpy as np
from program import program

prange = range


def _vector(r, n):
    return (r.random(n),)


def _matrix(r, n):
    return (r.random((n, n + 1)),)


def _factors(r, n):
    return r.random((n, n + 1)), r.random((n + 1, n + 2))


# Reductions


@program("f64[n, 3]", 2000, lambda r, n: (r.random((n, 3)),))
def energy(points):
    total = 0.0
    for i in prange(len(points)):
        for j in range(i):
            squared = 0.0
            for d in range(3):
                squared += (points[i, d] - points[j, d]) ** 2
            total += 1 / math.sqrt(squared)
    return total


@program("f64[n], f64[n]", 4_000_000, lambda r, n: (r.random(n), r.random(n)))
def in_circle(xs, ys):
    hits = 0
    for i in prange(len(xs)):
        if xs[i] ** 2 + ys[i] ** 2 < 1:
            hits += 1
    return 4 * hits / len(xs)


@program("f64[h, w]", 2000, lambda r, n: (np.where(r.random((n, n)) < 0.1, np.nan, 1.5),))
def row_nanmean(x):
    out = np.empty(len(x))
    for i in prange(len(x)):
        total, count = 0.0, 0
        for value in x[i]:
            if not np.isnan(value):
                total += value
                count += 1
        out[i] = total / count if count else np.nan
    return out


@program("f64[n]", 4_000_000, _vector)
def extent(x):
    low, high = np.inf, -np.inf
    for value in x:
        low = min(low, value)
        if value > high:
            high = value
    return low, high


@program("f64[n]", 4_000_000, _vector)
def first_max(x):
    best, where = x[0], 0
    for i in range(1, len(x)):
        if x[i] > best:
            best, where = x[i], i
    return where


@program("f64[n], i64", 100_000, lambda r, n: (r.random(n), min(n, 200)))
def autocorrelate(x, lags):
    out = np.zeros(lags)
    for lag in prange(lags):
        for i in range(len(x) - lag):
            out[lag] += x[i] * x[i + lag]
    return out


@program("i64", 100_000, lambda r, n: (n,))
def collatz(limit):
    steps = 0
    for start in prange(1, limit):
        n = start + 0
        while n != 1:
            n = n // 2 if n % 2 == 0 else 3 * n + 1
            steps += 1
    return steps


@program("f64[n, d]", 100_000, lambda r, n: (r.random((n, 24)),))
def soft_totals(x):
    totals = np.zeros(x.shape[1])
    for i in prange(len(x)):
        weights = np.exp(x[i] - x[i].max())
        totals += weights / weights.sum()
    return totals


def _sparse(r, n):
    starts = np.concatenate([[0], np.cumsum(r.integers(0, 40, n))])
    return starts, r.random(starts[-1])


@program("i64[r], f64[z]", 200_000, _sparse)
def sparse_norm(starts, values):
    total = 0.0
    for row in prange(len(starts) - 1):
        squares = 0.0
        for at in range(starts[row], starts[row + 1]):
            squares += values[at] ** 2
        total += math.sqrt(squares)
    return total


# Dense nests


@program("f64[n, k], f64[k, m]", 300, _factors)
def naive_matmul(a, b):
    c = np.zeros((a.shape[0], b.shape[1]))
    for i in prange(a.shape[0]):
        for j in range(b.shape[1]):
            for k in range(a.shape[1]):
                c[i, j] += a[i, k] * b[k, j]
    return c


@program("f64[n, k], f64[k, m]", 300, _factors)
def ikj_matmul(a, b):
    c = np.zeros((a.shape[0], b.shape[1]))
    for i in prange(a.shape[0]):
        for k in range(a.shape[1]):
            for j in range(b.shape[1]):
                c[i, j] += a[i, k] * b[k, j]
    return c


@program("f64[n, d]", 1000, lambda r, n: (r.random((n, 20)),))
def pairwise(x):
    out = np.empty((len(x), len(x)))
    for i in prange(len(x)):
        for j in range(len(x)):
            total = 0.0
            for d in range(x.shape[1]):
                total += (x[i, d] - x[j, d]) ** 2
            out[i, j] = math.sqrt(total)
    return out


@program("f64[n, d], f64[c, d]", 50_000, lambda r, n: (r.random((n, 8)), r.random((16, 8))))
def assign(points, centres):
    labels = np.empty(len(points), np.int64)
    for i in prange(len(points)):
        best, label = np.inf, 0
        for c in range(len(centres)):
            distance = 0.0
            for d in range(points.shape[1]):
                distance += (points[i, d] - centres[c, d]) ** 2
            if distance < best:
                best, label = distance, c
        labels[i] = label
    return labels


@program("f64[n, 3], f64[n]", 1500, lambda r, n: (r.random((n, 3)), r.random(n)))
def gravity(at, mass):
    pull = np.zeros_like(at)
    for i in prange(len(at)):
        for j in range(len(at)):
            if i != j:
                x, y, z = at[j, 0] - at[i, 0], at[j, 1] - at[i, 1], at[j, 2] - at[i, 2]
                scale = mass[j] / (x * x + y * y + z * z) ** 1.5
                pull[i, 0] += scale * x
                pull[i, 1] += scale * y
                pull[i, 2] += scale * z
    return pull


def _normal_cdf(x):
    return 0.5 * (1 + math.erf(x / math.sqrt(2.0)))


@program("f64[n], f64[n], f64[n]", 500_000, lambda r, n: tuple(r.random((3, n)) + 0.5))
def options(price, strike, years):
    out = np.empty_like(price)
    for i in prange(len(price)):
        spread = 0.3 * math.sqrt(years[i])
        d = (math.log(price[i] / strike[i]) + 0.065 * years[i]) / spread
        discounted = strike[i] * math.exp(-0.02 * years[i])
        out[i] = price[i] * _normal_cdf(d) - discounted * _normal_cdf(d - spread)
    return out


# Stencils


@program("f64[n]", 4_000_000, _vector)
def local_maxima(x):
    out = np.zeros(len(x), np.bool_)
    for i in range(1, len(x) - 1):
        if x[i] > x[i - 1] and x[i] >= x[i + 1]:
            out[i] = True
    return out


@program("f64[h, w]", 1500, _matrix)
def clamp(x):
    for i in prange(x.shape[0]):
        for j in range(x.shape[1]):
            if x[i, j] < 0.25:
                x[i, j] = 0.25
            elif x[i, j] > 0.75:
                x[i, j] = 0.75


@program("f64[h, w], i64", 400, lambda r, n: (r.random((n, n + 1)), 20))
def jacobi(u, steps):
    old, new = u.copy(), u.copy()
    for _ in range(steps):
        for i in prange(1, u.shape[0] - 1):
            for j in range(1, u.shape[1] - 1):
                new[i, j] = 0.25 * (old[i - 1, j] + old[i + 1, j] + old[i, j - 1] + old[i, j + 1])
        old, new = new, old
    return old


@program("u8[h, w]", 1000, lambda r, n: (r.integers(0, 2, (n, n + 1), np.uint8),))
def life(board):
    h, w = board.shape
    out = np.zeros_like(board)
    for i in prange(h):
        for j in range(w):
            around = 0
            for di in range(-1, 2):
                for dj in range(-1, 2):
                    around += int(board[(i + di) % h, (j + dj) % w])
            if around == 3 or (around == 4 and board[i, j]):
                out[i, j] = 1
    return out


@program("f64[h, w]", 1000, _matrix)
def clamped_blur(x):
    h, w = x.shape
    out = np.empty_like(x)
    for i in prange(h):
        for j in range(w):
            total = 0.0
            for di in range(-1, 2):
                for dj in range(-1, 2):
                    total += x[min(max(i + di, 0), h - 1), min(max(j + dj, 0), w - 1)]
            out[i, j] = total / 9
    return out


@program("f64[h, w]", 1000, _matrix)
def guarded_blur(x):
    h, w = x.shape
    out = np.empty_like(x)
    for i in prange(h):
        for j in range(w):
            total, count = 0.0, 0
            for di in range(-1, 2):
                for dj in range(-1, 2):
                    if 0 <= i + di < h and 0 <= j + dj < w:
                        total += x[i + di, j + dj]
                        count += 1
            out[i, j] = total / count
    return out


@program("f64[n]", 2_000_000, _vector)
def gradient(x):
    out = np.empty_like(x)
    for i in range(len(x)):
        if i == 0:
            out[i] = x[1] - x[0]
        elif i == len(x) - 1:
            out[i] = x[i] - x[i - 1]
        else:
            out[i] = (x[i + 1] - x[i - 1]) / 2
    return out


@program("f64[n], i64", 300_000, lambda r, n: (r.random(n), min(n, 16)))
def moving_range(x, width):
    out = np.empty(len(x) - width + 1)
    for i in prange(len(out)):
        window = x[i : i + width]
        out[i] = window.max() - window.min()
    return out


@program("f32[h, w]", 1000, lambda r, n: (r.random((n, n + 1), np.float32),))
def max_pool(x):
    out = np.empty((x.shape[0] // 2, x.shape[1] // 2), x.dtype)
    for i in prange(out.shape[0]):
        for j in range(out.shape[1]):
            out[i, j] = x[2 * i : 2 * i + 2, 2 * j : 2 * j + 2].max()
    return out


@program("f64[h, w], f64[k, k]", 400, lambda r, n: (r.random((n, n + 1)), r.random((3, 3))))
def correlate_windows(x, weights):
    k = len(weights)
    out = np.zeros((x.shape[0] - k + 1, x.shape[1] - k + 1))
    for i in prange(out.shape[0]):
        for j in range(out.shape[1]):
            out[i, j] = np.sum(x[i : i + k, j : j + k] * weights)
    return out


# Scatters


@program("f64[n], i64", 2_000_000, lambda r, n: (r.random(n), 100))
def histogram(x, bins):
    counts = np.zeros(bins, np.int64)
    low, high = x.min(), x.max()
    for value in x:
        counts[min(int((value - low) / (high - low) * bins), bins - 1)] += 1
    return counts


@program("f64[n], i64[n], i64", 2_000_000, lambda r, n: (r.random(n), r.integers(-1, 99, n), 99))
def group_mean(values, labels, groups):
    totals, counts = np.zeros(groups), np.zeros(groups, np.int64)
    for i in range(len(values)):
        if labels[i] < 0:
            continue
        totals[labels[i]] += values[i]
        counts[labels[i]] += 1
    return totals / np.maximum(counts, 1)


@program("f32[f, w], i64", 2000, lambda r, n: (r.random((n, n), np.float32), n // 4))
def overlap_add(frames, hop):
    out = np.zeros(hop * (len(frames) - 1) + frames.shape[1], frames.dtype)
    for f in range(len(frames)):
        out[f * hop : f * hop + frames.shape[1]] += frames[f]
    return out


@program("i64", 4_000_000, lambda r, n: (n,))
def sieve(n):
    is_prime = np.ones(n, np.bool_)
    is_prime[:2] = False
    for i in range(2, int(n**0.5) + 1):
        if is_prime[i]:
            for j in range(i * i, n, i):
                is_prime[j] = False
    return is_prime


# Recurrences


@program("f64[n], f64", 1_000_000, lambda r, n: (r.random(n) + 1, 0.1))
def log_ewma(x, alpha):
    out, mean = np.empty_like(x), 0.0
    for i in range(len(x)):
        mean = alpha * math.log(x[i]) + (1 - alpha) * mean
        out[i] = mean
    return out


@program("f64[n], f64[n], f64[n], f64[n]", 500_000, lambda r, n: tuple(r.random((4, n))))
def tridiagonal(below, diagonal, above, right):
    n = len(right)
    c, x = np.empty(n), np.empty(n)
    c[0], x[0] = above[0] / (diagonal[0] + 3), right[0] / (diagonal[0] + 3)
    for i in range(1, n):
        pivot = diagonal[i] + 3 - below[i] * c[i - 1]
        c[i], x[i] = above[i] / pivot, (right[i] - below[i] * x[i - 1]) / pivot
    for i in range(n - 2, -1, -1):
        x[i] -= c[i] * x[i + 1]
    return x


@program("u8[n], u8[m]", 2000, lambda r, n: tuple(r.integers(0, 4, (2, n), np.uint8)))
def edit_distance(a, b):
    previous, current = np.arange(len(b) + 1), np.zeros(len(b) + 1, np.int64)
    for i in range(1, len(a) + 1):
        current[0] = i
        for j in range(1, len(b) + 1):
            cost = 0 if a[i - 1] == b[j - 1] else 1
            current[j] = min(previous[j] + 1, current[j - 1] + 1, previous[j - 1] + cost)
        previous, current = current, previous
    return previous[-1]


@program("i64[n], f64[n], i64", 500, lambda r, n: (r.integers(1, 99, n), r.random(n), 20 * n))
def knapsack(weights, values, capacity):
    best = np.zeros(capacity + 1)
    for item in range(len(weights)):
        weight, value = weights[item], values[item]
        for room in range(capacity, weight - 1, -1):
            best[room] = max(best[room], best[room - weight] + value)
    return best[capacity]


@program("f64[n, n]", 200, lambda r, n: (r.random((n, n)),))
def shortest_paths(distance):
    for k in range(len(distance)):
        for i in range(len(distance)):
            for j in range(len(distance)):
                if distance[i, k] + distance[k, j] < distance[i, j]:
                    distance[i, j] = distance[i, k] + distance[k, j]


# Searches


@program("f64[n]", 4000, _vector)
def insertion_sort(x):
    for i in range(1, len(x)):
        value, j = x[i], i - 1
        while j >= 0 and x[j] > value:
            x[j + 1] = x[j]
            j -= 1
        x[j + 1] = value


@program("f64[n], f64[n]", 200_000, lambda r, n: (np.sort(r.random(n)), r.random(n)))
def bisect(table, keys):
    out = np.empty(len(keys), np.int64)
    for i in prange(len(keys)):
        low, high = 0, len(table)
        while low < high:
            middle = (low + high) // 2
            if table[middle] < keys[i]:
                low = middle + 1
            else:
                high = middle
        out[i] = low
    return out
