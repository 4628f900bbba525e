"""Between an environment's nested values and flat arrays. Only a `Spaces` is needed, so a loaded policy can use it."""

from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

import numpy as np

from ..errors import InputError
from ..spaces import MASK, Leaf, Spaces
from .arrays import shaped_numbers

_LARGEST_TABLE = 4096


def decode_action(spaces: Spaces, row: np.ndarray) -> Any:
    """The environment's action for one row of numbers, or for a batch of rows. It shares no memory with them."""
    row = np.asarray(row)
    position = {False: 0, True: spaces.actions.dimensions}  # continuous dimensions come first, then indices
    values = {}
    for leaf in spaces.action_leaves.values():
        start = position[leaf.categorical]
        position[leaf.categorical] += leaf.size
        value = row[..., start : start + leaf.size].reshape(row.shape[:-1] + leaf.shape)
        if leaf.categorical:
            value = value + leaf.low
        array = np.array(value if leaf.dtype.kind == "f" else np.rint(value), leaf.dtype)
        values[leaf.route] = array[()] if leaf.categorical else array
    return _nest(values)


def decode_observation(spaces: Spaces, rows: dict[str, np.ndarray]) -> Any:
    """One observation in the environment's own form, without any mask. It shares no memory with the arrays."""
    arrays = {leaf: np.array(rows[key], leaf.dtype) for key, leaf in spaces.observations.items()}
    return _nest({leaf.route: array[()] if leaf.categorical else array for leaf, array in arrays.items()})


def encode_action(spaces: Spaces, action: Any) -> np.ndarray:
    """The row of numbers for one of the environment's actions, which must lie within its space."""
    parts: dict[bool, list[np.ndarray]] = {False: [], True: []}
    for leaf in spaces.action_leaves.values():
        try:
            values = np.asarray(leaf.pick(action), np.float64).reshape(leaf.size)
        except (LookupError, TypeError, ValueError):
            values = np.full(leaf.size, np.nan)
        is_within = (leaf.low.ravel() <= values) & (values <= leaf.high.ravel())
        if not is_within.all() or (leaf.categorical and (values % 1).any()):
            raise InputError(f"{action!r:.80} is not in the action space, which is {spaces.actions}.")
        parts[leaf.categorical].append(values - leaf.low.ravel() if leaf.categorical else values)
    return np.concatenate([*parts[False], *parts[True]])


def _nest(values: dict[tuple[str | int, ...], Any]) -> Any:
    if () in values:
        return values[()]
    children: dict[str | int, dict[tuple[str | int, ...], Any]] = {}
    for route, value in values.items():
        children.setdefault(route[0], {})[route[1:]] = value
    nested = {key: _nest(child) for key, child in children.items()}
    return tuple(nested.values()) if list(nested) == list(range(len(nested))) else nested


def action_reader(spaces: Spaces, row: np.ndarray) -> Callable[[], Any]:
    """A function that decodes what `row` holds when it is called, with short cuts for a plain Box or Discrete."""
    leaf = next(iter(spaces.action_leaves.values()))
    if not leaf.route and leaf.dtype.kind == "f":
        return partial(row.reshape(row.shape[:-1] + leaf.shape).astype, leaf.dtype)
    discrete = not leaf.route and leaf.categorical and not leaf.shape
    if discrete and row.ndim > 1 and not leaf.low:
        return partial(row[..., 0].astype, leaf.dtype)
    if discrete and row.ndim == 1 and leaf.categories[0] <= _LARGEST_TABLE:
        table = {float(index): leaf.dtype.type(int(leaf.low) + index) for index in range(leaf.categories[0])}
        cells = row.data
        return lambda: table[cells[0]]
    return partial(decode_action, spaces, row)


def encode_observation(
    spaces: Spaces, observation: Any, mask: Any = None, batch: tuple[int, ...] = ()
) -> dict[str, np.ndarray]:
    """A raw observation as checked arrays by key, each with the leading axes `batch`.

    If the spaces are masked, the mask is `mask`, or else the observation's own entry.
    """
    arrays = {key: encode_leaf(key, leaf, observation, batch) for key, leaf in spaces.observations.items()}
    if spaces.masked:
        if mask is None and isinstance(observation, Mapping):
            mask = observation.get(MASK)
        arrays[MASK] = encode_mask(spaces, mask, batch)
    return arrays


def encode_leaf(key: str, leaf: Leaf, observation: Any, batch: tuple[int, ...] = ()) -> np.ndarray:
    """One key of an observation in its stored dtype. No number changes its place, and no integer its value."""
    name = f"the observation {key!r}"
    try:
        value = leaf.pick(observation)
    except (LookupError, TypeError, ValueError):
        raise InputError(f"{name} is missing from {observation!r:.80}. Return what the space declares.") from None
    array = shaped_numbers(name, value, batch + leaf.shape)
    with np.errstate(all="ignore"):
        stored = array.astype(leaf.stored_dtype)
        if leaf.dtype.kind == "f":
            wrong, problem = ~np.isfinite(stored), "is not a finite float32"
        else:
            wrong, problem = (array.astype(leaf.dtype) != array) | (stored != array), f"does not fit {leaf.dtype}"
    if leaf.categorical and not wrong.any():
        wrong, problem = (stored < leaf.low) | (stored > leaf.high), "is not one of its space's options"
    if wrong.any():
        index = np.argwhere(wrong)[0].tolist()
        place = f" at {index}" if index else ""
        raise InputError(f"{name} holds {array[tuple(index)]}{place}, which {problem}. Correct the value or the space.")
    return stored


def encode_mask(spaces: Spaces, mask: Any, batch: tuple[int, ...] = (), final: Any = False) -> np.ndarray:
    """An action mask as booleans. Where `final` is set nothing is chosen any more, so it may allow nothing."""
    choices = spaces.actions.choices
    if mask is None:
        if not np.all(final):
            raise InputError(f"the {MASK!r} is missing. Give one with every observation.")
        return np.ones((*batch, sum(choices)), bool)
    if isinstance(mask, Mapping):
        leaves = [leaf for leaf in spaces.action_leaves.values() if leaf.categorical]
        mask = tuple(leaf.pick(mask) for leaf in leaves)
    if isinstance(mask, tuple) and mask and not np.isscalar(mask[0]):  # as Gymnasium's `sample` takes it
        mask = _joined(mask)
    array = shaped_numbers(f"the {MASK!r}", mask, (*batch, sum(choices)))
    legal = array.astype(bool)
    if (legal != array).any():
        raise InputError(f"the {MASK!r} holds {array[legal != array][0]}. Use 1 for a legal action and 0 otherwise.")
    possible = np.logical_or.reduceat(legal, np.cumsum((0, *choices[:-1])), axis=-1)
    if not (possible.all(-1) | final).all():
        raise InputError(f"the {MASK!r} allows no action. Allow at least one, or end the episode.")
    return legal | ~possible.repeat(choices, axis=-1)


def _joined(parts: Any) -> np.ndarray:
    return np.concatenate([_joined(part) if isinstance(part, tuple) else part for part in parts], axis=-1)


def spaces_to_json(spaces: Spaces) -> dict[str, Any]:
    """Plain lists, dicts, text and finite numbers, ready for `json.dumps`."""
    return {
        "observations": [_leaf_to_json(key, leaf) for key, leaf in spaces.observations.items()],
        "actions": [_leaf_to_json(key, leaf) for key, leaf in spaces.action_leaves.items()],
        "masked": spaces.masked,
        **({"privileged": list(spaces.privileged)} if spaces.privileged else {}),
        **({"agents": list(spaces.agents)} if spaces.agents else {}),
    }


def spaces_from_json(data: dict[str, Any]) -> Spaces:
    observations, actions = (dict(map(_leaf_from_json, data[part])) for part in ("observations", "actions"))
    privileged, agents = tuple(data.get("privileged", ())), tuple(data.get("agents", ()))
    return Spaces(observations, actions, data["masked"], privileged, agents=agents)


def _leaf_to_json(key: str, leaf: Leaf) -> dict[str, Any]:
    # Bounds are text because JSON has no infinity, and an image's are one value rather than thousands.
    low, high = (
        [repr(value) for value in (bound.ravel() if len(np.unique(bound)) > 1 else bound.ravel()[:1]).tolist()]
        for bound in (leaf.low, leaf.high)
    )
    return {
        "key": key,
        "route": list(leaf.route),
        "shape": list(leaf.shape),
        "dtype": leaf.dtype.name,
        "categorical": leaf.categorical,
        "low": low,
        "high": high,
    }


def _leaf_from_json(data: dict[str, Any]) -> tuple[str, Leaf]:
    shape = tuple(data["shape"])
    low, high = (np.resize(np.array(data[bound], np.float64), shape) for bound in ("low", "high"))
    return data["key"], Leaf(shape, np.dtype(data["dtype"]), low, high, data["categorical"], tuple(data["route"]))
