"""Recurrent layers. What the input adds to each step is one product, before the scan."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any, NamedTuple, TypeAlias

from ...core.array import Array
from ...functions import elementwise as e
from ...functions.creation import zeros
from ...functions.loops import scan
from ...functions.manipulation import flip, reshape, stack
from ...functions.ranges import arange
from . import elementwise as activations
from .axes import check_lengths, widened
from .table import chosen, operator

_Activation: TypeAlias = Callable[[Array], Array]
_State: TypeAlias = tuple[Array, ...]

#: Each with the defaults of the parameters that it has.
_ACTIVATIONS: dict[str, tuple[Callable[..., Array], dict[str, float]]] = {
    "relu": (activations.relu, {}),
    "tanh": (e.tanh, {}),
    "sigmoid": (e.sigmoid, {}),
    "affine": (lambda x, alpha, beta: alpha * x + beta, {"alpha": 1, "beta": 0}),
    "leakyrelu": (activations.leaky_relu, {"alpha": 0.01}),
    "thresholdedrelu": (activations.thresholded_relu, {"alpha": 1}),
    "scaledtanh": (lambda x, alpha, beta: alpha * e.tanh(beta * x), {"alpha": 1, "beta": 1}),
    "hardsigmoid": (activations.hard_sigmoid, {"alpha": 0.2, "beta": 0.5}),
    "elu": (activations.elu, {"alpha": 1}),
    "softsign": (activations.softsign, {}),
    "softplus": (activations.softplus, {}),
}


class _Direction(NamedTuple):
    """What the steps of one direction share."""

    number: int
    #: Of the hidden state, for all gates.
    weights: Array
    bias: Array
    activations: Sequence[_Activation]
    clipped: _Activation

    def of_hidden(self, hidden: Array, gates: slice = slice(None)) -> Array:
        return hidden @ self.weights[gates].T + self.bias[gates]


def _gates(x: Array, count: int) -> list[Array]:
    size = x.shape[-1] // count
    return list(reshape(x, (x.shape[0], count, size)).transpose(1, 0, 2))


def _layer(
    cell: Callable[[_Direction, _State, Array], _State],
    usual: Sequence[str],
    inputs: Sequence[Any],
    initial: Sequence[Array | None],
    *,
    direction: str,
    layout: int = 0,
    hidden_size: int | None = None,
    clip: float | None = None,
    activations: Sequence[bytes] = (),
    activation_alpha: Sequence[float] = (),
    activation_beta: Sequence[float] = (),
) -> list[Array]:
    """The hidden state of each step, and then the last states. `usual` names the activations."""
    x, w, r, b, lengths = inputs
    backwards = chosen(
        "direction", direction, {"forward": [0], "reverse": [1], "bidirectional": [0, 1]}
    )
    if layout:
        x, *initial = (z if z is None else z.swapaxes(0, 1) for z in (x, *initial))
    x, batch, size = widened(x), x.shape[1], hidden_size or r.shape[2]
    names = [name.decode() for name in activations] or [*usual] * len(backwards)
    functions = list(_activations(names, activation_alpha, activation_beta))
    if len(functions) < len(usual) * len(backwards):
        raise ValueError(f"it needs {len(usual)} activations for each direction")
    if lengths is not None:
        check_lengths(lengths, x._shape[0])
    limits = () if clip is None else (-clip, clip)
    runs = []
    for n, is_reversed in enumerate(backwards):
        biases = zeros((2, w.shape[1]), x.dtype) if b is None else reshape(b[n], (2, w.shape[1]))
        own = functions[n * len(usual) : (n + 1) * len(usual)]
        shared = _Direction(n, r[n], biases[1], own, lambda z: e.clip(z, *limits))
        first = tuple(
            zeros((batch, size), x.dtype) if z is None else widened(z[n]) for z in initial
        )
        runs.append(
            _run(partial(cell, shared), first, x @ w[n].T + biases[0], lengths, is_reversed)
        )
    steps, *lasts = zip(*runs, strict=True)
    every = stack(steps, 1)
    return [every.transpose(2, 0, 1, 3) if layout else every, *(stack(z, layout) for z in lasts)]


def _run(
    cell: Callable[[_State, Array], _State],
    first: _State,
    inputs: Array,
    lengths: Array | None,
    is_reversed: int,
) -> _State:
    """A sequence's state stays as it is during the steps that pad it, and those give zeros.

    So does the last state of an empty one, as in ONNX Runtime.
    """

    def step(state: _State, items: _State) -> tuple[_State, Array]:
        new = cell(state, items[0])
        if lengths is None:
            return new, new[0]
        is_live = (items[1] < lengths)[:, None]
        kept = tuple(e.where(is_live, *pair) for pair in zip(new, state, strict=True))
        return kept, e.where(is_live, new[0], 0)

    if lengths is not None:
        first = tuple(e.where(lengths[:, None] > 0, x, 0) for x in first)
    axes = [0] * is_reversed
    last, every = scan(step, first, (flip(inputs, axes), flip(arange(inputs.shape[0]), axes)))
    return flip(every, axes), *last


def _activations(
    names: Sequence[str], alphas: Sequence[float], betas: Sequence[float]
) -> Iterator[_Activation]:
    given = {"alpha": iter(alphas), "beta": iter(betas)}
    for name in names:
        function, defaults = chosen("an activation", name.lower(), _ACTIVATIONS)
        yield partial(function, **{key: next(given[key], x) for key, x in defaults.items()})


@operator("RNN")
def _rnn(*inputs: Array | None, **attributes: Any) -> list[Array]:
    def cell(shared: _Direction, state: _State, given: Array) -> _State:
        return (shared.activations[0](shared.clipped(given + shared.of_hidden(state[0]))),)

    *common, hidden = _padded(inputs, 6)
    return _layer(cell, ["Tanh"], common, [hidden], **attributes)


@operator("GRU")
def _gru(*inputs: Array | None, linear_before_reset: int = 0, **attributes: Any) -> list[Array]:
    def cell(shared: _Direction, state: _State, given: Array) -> _State:
        (hidden,), (f, g), cut = state, shared.activations, 2 * state[0].shape[1]
        sums = given[:, :cut] + shared.of_hidden(hidden, slice(cut))
        update, reset = _gates(f(shared.clipped(sums)), 2)
        if linear_before_reset:
            recalled = reset * shared.of_hidden(hidden, slice(cut, None))
        else:
            recalled = shared.of_hidden(reset * hidden, slice(cut, None))
        return ((1 - update) * g(shared.clipped(given[:, cut:] + recalled)) + update * hidden,)

    *common, hidden = _padded(inputs, 6)
    return _layer(cell, ["Sigmoid", "Tanh"], common, [hidden], **attributes)


@operator("LSTM")
def _lstm(*inputs: Array | None, input_forget: int, **attributes: Any) -> list[Array]:
    def cell(shared: _Direction, state: _State, given: Array) -> _State:
        (hidden, memory), (f, g, h) = state, shared.activations
        *sums, candidate = _gates(given + shared.of_hidden(hidden), 4)

        def gate(n: int, seen: Array) -> Array:
            peeped = (
                0 if peepholes is None else reshape(peepholes[shared.number], (3, -1))[n] * seen
            )
            return f(shared.clipped(sums[n] + peeped))

        forget = 1 - gate(0, memory) if input_forget else gate(2, memory)
        memory = forget * memory + gate(0, memory) * g(shared.clipped(candidate))
        return gate(1, memory) * h(memory), memory

    *common, hidden, memory, peepholes = _padded(inputs, 8)
    return _layer(cell, ["Sigmoid", "Tanh", "Tanh"], common, [hidden, memory], **attributes)


def _padded(inputs: Sequence[Array | None], count: int) -> list[Array | None]:
    return [*inputs, *[None] * (count - len(inputs))]
