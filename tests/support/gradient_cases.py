"""Functions with loops, branches and writes, of a matrix `x` and a vector `v` as long as a row."""

import numpy as np

import opkiln.pytensor as pt

CASES = {}


def case(function):
    CASES[function.__name__] = function
    return function


def arguments(rows=4, columns=5):
    rng = np.random.default_rng([rows, columns])
    return rng.uniform(-0.9, 0.9, (rows, columns)), rng.uniform(-0.9, 0.9, columns)


@case
def total(x, v):
    result = 0.0
    for i in range(len(x)):
        for j in range(len(v)):
            result += x[i, j] * np.sin(v[j])
    return result


@case
def recurrence(x, v):
    out = np.zeros_like(v)
    for i in range(1, len(v)):
        out[i] = np.tanh(out[i - 1] * v[i] + v[i - 1])
    return x * out


@case
def sweep(x, v):
    u = x.copy()
    for i in range(1, len(u)):
        for j in range(1, len(v)):
            u[i, j] = u[i - 1, j] * u[i, j - 1] + v[j] * u[i, j]
    return u


@case
def writes_its_argument(x, v):
    x[1:] *= x[:-1] + v
    x[:, 0] = v.sum()
    return x * x


@case
def triangle(x, v):
    out = v.copy()
    for j in range(len(v)):
        out[j] += np.sin(out[:j] @ v[:j])
        for k in range(j):
            out[k] *= 1 + v[j] / 4
    return out


@case
def branches_on_tensors(x, v):
    y = np.exp(x) @ v if v[0] > 0 else x[:, 0] * v[1]
    if v[1] * v[2] > 0:
        y = y * y.sum()
    elif v[3] > 0:
        y = np.sin(y * (x * x).sum())
    return y


@case
def branch_in_a_loop(x, v):
    u = v.copy()
    for i in range(1, len(v)):
        if v[i] > 0:
            u[i] = u[i - 1] * u[i]
        elif v[i] < -0.5:
            continue
        else:
            u[i - 1] = max(u[i], np.cos(u[0]))
    return u


@case
def loop_in_a_branch(x, v):
    if v.sum() != 0:
        for row in x:
            v = np.sin(v * row + v.mean())
    return v


@case
def rnn(x, v):
    weights = np.outer(v, v[::-1])
    return pt.scan(lambda h, row: (pt.tanh(weights @ h + row),) * 2, v, x)


@case
def swaps(x, v):
    a, b = v.copy(), np.zeros_like(v)
    for _ in range(len(x)):
        b[1:] = a[1:] * a[:-1] + 0.5
        a, b = b, a
    return a


@case
def last_of_each_step(x, v):
    last = v * 2
    for i in range(len(x)):
        last = x[i] * x[i]
    return last


@case
def in_parallel(x, v):
    out, product = np.zeros_like(x), 1.0
    for i in pt.prange(len(x)):
        out[i] = x[i] / np.sqrt((x[i] ** 2).sum()) * v
        product *= x[i, 0]
    return out, product


@case
def indices_from_data(x, v):
    order, out = np.argsort(v), np.ones_like(v)
    for j in range(len(v)):
        out[order[j] // 2] *= v[order[j]]
    return out


@case
def strides_and_offsets(x, v):
    result = 0.0
    for j in range(len(v) - 1, 0, -2):
        result = result * v[j] + v[j - 1] * v[-1] + (x[:, j] * x[:, j - 1]).sum()
    return result


@case
def masks_in_a_loop(x, v):
    result = 0.0
    for row in x:
        result = np.sin(result) + (row[row > v] ** 3).sum()
    return result


@case
def known_count(x, v):
    for step in range(50):
        v = v + np.sin(v * step / 50) / 50
    return v


@case
def a_search_that_no_gradient_needs(x, v):
    j = 0
    while j < len(v) - 1 and v[j] < 0:
        j += 1
    return x[:, j] * v[j]


@case
def newton(x, v):
    y = np.ones_like(v)
    while abs(y * y - 2 - v).max() > 0.01:
        y = (y + (2 + v) / y) / 2
    return y


@case
def stops_early(x, v):
    result = 1.0
    for row in x:
        for j in range(len(v)):
            if row[j] > 0.6:
                break
            result = np.sin(result) + row[j] * v[j]
    return result


@case
def finished_elements_would_give_nan(x, v):
    return pt.while_loop(lambda y: y > 0, lambda y: pt.sqrt(y) * y / 2 - 0.1 - v * v, v)


@case
def appends_rows(x, v):
    states = [v]
    for row in x:
        v = np.tanh(v * row + v)
        states.append(v)
    return np.stack(states)


@case
def a_stack_of_numbers(x, v):
    items = [v[0]]
    for value in v:
        if value > items[-1]:
            items.append(value * items[-1])
        elif len(items) > 1:
            items[0] *= items.pop()
    return np.array(items) ** 2


@pt.op("f64[..., n], f64[n]")
def _normalised(row, scale):
    return row / pt.sqrt((row * row).mean()) * scale


@case
def calls_an_op(x, v):
    return _normalised(x, v)
