"""Matrix products and recurrent steps. Peers write in place, and get constant weights in their best form."""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import torch

from acl_ops import ActivationInfo
from acl_ops.recurrent import BIASES, CELL, FEED, FORGET, INPUT, OUTPUT, RECURRENT
from benchmarks.operators import Contest, uniform

TORCH_GATES = (INPUT, FORGET, CELL, OUTPUT)
Peers = dict[str, Callable[[], Any]]


def contests(large: bool) -> Iterator[Contest]:
    side, features, batch = (512, 1024, 64) if large else (32, 64, 8)
    yield from _gemms(side)
    yield from _matmuls(batch // 4, side // 2, 64 if large else 8)
    for rows in (1, batch):
        yield _fully_connected(rows, features)
        yield _rnn(rows, side)
        yield _lstm(rows, side)


def _weights(units: int, terms: int, seed: int = 0) -> np.ndarray:
    return uniform(units, terms, low=-(terms**-0.5), high=terms**-0.5, seed=seed)


def _products(lhs: np.ndarray, rhs: np.ndarray) -> Peers:
    out = lhs @ rhs
    x, y, z = map(torch.from_numpy, (lhs, rhs, out))
    multiply = torch.mm if lhs.ndim == 2 else torch.bmm
    return {"numpy": lambda: np.matmul(lhs, rhs, out=out), "torch": lambda: multiply(x, y, out=z)}


def _onednn(src: np.ndarray, weights: np.ndarray, biases: np.ndarray | None) -> Peers:
    """A linear layer with packed weights, as torch.compile would make it."""
    if not torch.backends.mkldnn.is_available():
        return {}
    x, b = torch.from_numpy(src), None if biases is None else torch.from_numpy(biases)
    packed = torch.ops.mkldnn._reorder_linear_weight(torch.from_numpy(weights), len(src))
    linear = torch.ops.mkldnn._linear_pointwise.default
    return {"onednn": lambda: linear(x, packed, b, "none", [], "")}


def _gemms(side: int) -> Iterator[Contest]:
    a, b = uniform(side, side), uniform(side, side, seed=1)
    yield Contest("GEMM", (a, b), _products(a, b))
    peers = _products(a, b) | _onednn(a, b.T.copy(), None)
    yield Contest("GEMM", (a, b), peers, {"reshape_b_only_on_first_run": True}, "constant b")


def _matmuls(heads: int, tokens: int, depth: int) -> Iterator[Contest]:
    """The two products of attention."""
    queries, keys = uniform(heads, tokens, depth), uniform(heads, tokens, depth, seed=1)
    scores = uniform(heads, tokens, tokens)
    yield Contest("MatMul", (queries, keys), _products(queries, keys.mT), {"adj_rhs": True}, "adj_rhs")
    yield Contest("MatMul", (scores, keys), _products(scores, keys))


def _fully_connected(batch: int, features: int) -> Contest:
    src, weights, biases = uniform(batch, features), _weights(features, features), uniform(features)
    out, peers = np.empty_like(src), _onednn(src, weights, biases)
    x, b, y = map(torch.from_numpy, (src, biases, out))
    for order, matrix in (("", weights.T), ("ᵀ", weights.T.copy())):
        w = torch.from_numpy(matrix)
        peers[f"numpy{order}"] = lambda w=matrix: np.add(np.dot(src, w, out=out), biases, out=out)
        peers[f"torch{order}"] = lambda w=w: torch.addmm(b, x, w, out=y)
    return Contest("FullyConnectedLayer", (src, weights, biases), peers, variant=f"batch {batch}")


def _gate_sums(
    src: np.ndarray, state: np.ndarray, feed: np.ndarray, recurrent: np.ndarray, biases: np.ndarray
) -> Callable[[], np.ndarray]:
    """By numpy, in one product. The input and the state are joined beforehand, for free."""
    terms = np.hstack([src, state, np.ones((len(src), 1), np.float32)])
    weights = np.ascontiguousarray(np.vstack([feed.T, recurrent.T, biases]))
    sums = terms @ weights
    return lambda: np.dot(terms, weights, out=sums)


def _rnn(batch: int, units: int) -> Contest:
    src, state, biases = uniform(batch, units), uniform(batch, units, seed=1), uniform(units)
    feed, recurrent = _weights(units, units), _weights(units, units, seed=1)
    sums = _gate_sums(src, state, feed, recurrent, biases)
    arguments = [torch.from_numpy(array) for array in (src, state, feed, recurrent, biases)]
    peers = {
        "numpy": lambda: np.tanh(out := sums(), out=out),
        "torch": lambda: torch.rnn_tanh_cell(*arguments),
    }
    tensors = src, feed, recurrent.T.copy(), biases, state.copy()
    return Contest("RNNLayer", tensors, peers, {"activation": ActivationInfo("tanh")}, f"batch {batch}")


def _lstm(batch: int, units: int) -> Contest:
    src, output, cell = (uniform(batch, units, seed=seed) for seed in range(3))
    feed, recurrent, biases = _weights(4 * units, units), _weights(4 * units, units, 1), uniform(4 * units)
    tensors = {"src": src, "output_state": output.copy(), "cell_state": cell.copy()}
    for names, stacked in ((FEED, feed), (RECURRENT, recurrent), (BIASES, biases)):
        tensors |= zip([names[gate] for gate in TORCH_GATES], np.split(stacked, 4), strict=True)

    # The logistic function is (1 + tanh(x / 2)) / 2, so with halved weights one call serves all gates.
    halves = np.float32([0.5, 0.5, 1, 0.5]).repeat(units)
    sums = _gate_sums(src, output, feed * halves[:, None], recurrent * halves[:, None], biases * halves)
    shifts = 1 - halves

    def by_numpy() -> np.ndarray:
        gates = np.tanh(out := sums(), out=out)
        gates *= halves
        gates += shifts
        admit, forget, candidate, emit = gates.reshape(batch, 4, units).swapaxes(0, 1)
        return emit * np.tanh(forget * cell + admit * candidate)

    x, h, c, w, r, b = map(torch.from_numpy, (src, output, cell, feed, recurrent, biases))
    sequence, states, layer = x[None], (h[None], c[None]), (w, r, b, torch.zeros_like(b))
    peers: Peers = {
        "numpy": by_numpy,
        "torch": lambda: torch.lstm_cell(x, (h, c), w, r, b)[0],
        "onednn": lambda: torch.lstm(sequence, states, layer, True, 1, 0.0, False, False, False)[0],
    }
    return Contest("LSTMLayer", (), peers, tensors, f"batch {batch}")
