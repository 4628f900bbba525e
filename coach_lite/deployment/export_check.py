"""Compares an exported policy, under onnxruntime, with the policy itself."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import torch
from torch.func import functional_call

from ..errors import RunError
from ..filters.normalization import RunningMoments
from ..spaces import MASK, Spaces

TOLERANCE = 1e-5
_PROBES = ((1, 1.0), (2, 0.0), (32, 0.1), (33, 1.0), (16, 1e3), (16, 1e6))  # batch sizes and scales
_STEPS = 3
_MOST_NUDGES = 200  # a near tie may flip in only a few of them


def made_up_observations(spaces: Spaces, rows: int, scale: float, random: np.random.Generator) -> dict[str, np.ndarray]:
    """Valid raw observations. Floats have this scale, and keep to their bounds unless it is over 1."""
    arrays = {}
    for key, leaf in spaces.observations.items():
        shape = (rows, *leaf.shape)
        if leaf.dtype.kind == "f":
            values = np.clip(0, leaf.low, leaf.high) + scale * random.standard_normal(shape)
            values = values if scale > 1 else values.clip(leaf.low, leaf.high)
        else:
            low, high = leaf.low.clip(-1e6, 1e6), leaf.high.clip(-1e6, 1e6)
            values = np.floor(low + random.random(shape) * (high - low + 1))
        arrays[key] = values.astype(leaf.stored_dtype)
    if spaces.masked:
        draws = [random.random((rows, options)) for options in spaces.actions.choices]
        arrays[MASK] = np.concatenate([(draw > 0.5) | (draw == draw.max(1, keepdims=True)) for draw in draws], 1)
    return arrays


@torch.no_grad()
def check_export(graph: Any, session: Any) -> float:
    """Raise unless the two agree, and return the largest difference between actions on ordinary input."""
    policy, random, largest = graph.policy, np.random.default_rng(0), 0.0
    used = {port.name for port in session.get_inputs()}
    for rows, scale in _PROBES:
        state = list(policy.initial_state(rows).values())
        for step in range(_STEPS):
            observation = made_up_observations(policy.spaces.for_acting, rows, scale, random)
            if step and scale <= 1:
                observation |= _like_training(policy, rows, random)
            inputs = [*map(torch.from_numpy, observation.values()), *state]
            outputs = graph(inputs)
            given = {name: tensor.numpy() for name, tensor in zip(graph.inputs, inputs, strict=True) if name in used}
            gaps = _gaps(outputs, session.run(graph.outputs, given))
            allowed = [TOLERANCE * np.maximum(1, np.abs(output.double().numpy())) for output in outputs]
            excess = [gap - limit for gap, limit in zip(gaps, allowed, strict=True)]
            if (wrong := _unexplained(excess, _rounding(graph, inputs, outputs, random))) is not None:
                raise RunError(
                    f"the export acts differently, so it was not written: {graph.outputs[wrong]!r} is off by"
                    f" {gaps[wrong].max():.3g} on input of scale {scale:g}. Use load_policy instead."
                )
            actions = len(outputs) - len(state)
            largest = max(largest, *(float(gap.max()) * (scale <= 1) for gap in gaps[:actions]))
            state = outputs[actions:]
    return largest


def _like_training(policy: Any, rows: int, random: np.random.Generator) -> dict[str, np.ndarray]:
    """Observations near those that a normaliser has seen. It would clip all others to the same few values."""
    arrays = {}
    for chain in (*policy.pre_network_filter.chains, *policy.input_filter.chains):
        if (leaf := policy.spaces.for_acting.observations.get(chain.key)) is None:
            continue
        for moments in (part for part in chain.modules() if isinstance(part, RunningMoments)):
            if leaf.dtype.kind == "f" and moments.mean.shape == leaf.shape:
                spread = moments.variance.sqrt().numpy() * random.standard_normal((rows, *leaf.shape))
                arrays[chain.key] = (moments.mean.numpy() + spread).astype(leaf.stored_dtype)
    return arrays


def _gaps(expected: list[Any], found: list[Any]) -> list[np.ndarray]:
    pairs = [(np.asarray(a).astype(float), np.asarray(b).astype(float)) for a, b in zip(expected, found, strict=True)]
    return [np.abs(a - b) if a.shape == b.shape else np.full(a.shape, np.inf) for a, b in pairs]


def _unexplained(excess: list[np.ndarray], roundings: Iterator[list[np.ndarray]]) -> int | None:
    """The first output with an excess that no rounding accounts for. It asks for no more of them than it needs."""
    open_questions = [~(gap <= 0) for gap in excess]
    while any(map(np.any, open_questions)):
        if (moves := next(roundings, None)) is None:
            return next(number for number, rows in enumerate(open_questions) if rows.any())
        for rows, gap, move in zip(open_questions, excess, moves, strict=True):
            rows &= ~(gap <= 10 * move)
    return None


def _rounding(
    graph: Any, inputs: list[Any], outputs: list[Any], random: np.random.Generator
) -> Iterator[list[np.ndarray]]:
    """How far each output moves when the weights change in their last digits: near ties, and on huge input."""
    for _ in range(_MOST_NUDGES):
        nudged = {
            name: weight * torch.from_numpy(np.asarray(1 + 1e-6 * random.standard_normal(weight.shape))).to(weight)
            for name, weight in graph.named_parameters()
        }
        yield _gaps(outputs, functional_call(graph, nudged, (inputs,)))
