"""The settings that differ, arranged by value, so that the list grows no wider with more methods."""

from collections import defaultdict
from dataclasses import dataclass
from typing import NamedTuple

from ..methods import Method
from ..steering import BY_SEED


class Holder(NamedTuple):
    method: str
    levels: tuple[str, ...]
    """Empty where the method has the value on all its levels."""


def holder(method: Method, levels: list[str]) -> Holder:
    return Holder(method.name, () if len(levels) == len(method.levels) else tuple(levels))


class Setting(NamedTuple):
    path: str
    values: dict[str, list[Holder]]

    @property
    def is_by_seed(self) -> bool:
        return any(value.endswith(BY_SEED) for value in self.values)


@dataclass
class Differences:
    disputed: list[Setting]
    """Those with more than one value."""
    exclusive: dict[tuple[Holder, ...], list[Setting]]
    """Those that have one value, but that only some methods have at all. Unlike agents have hundreds."""


def differences(methods: list[Method]) -> Differences:
    everyone = tuple(Holder(method.name, ()) for method in methods)
    found = Differences([], defaultdict(list))
    for setting in _settings(methods):
        holders, *others = map(tuple, setting.values.values())
        if others or setting.is_by_seed:
            found.disputed.append(setting)
        elif holders != everyone:
            found.exclusive[holders].append(setting)
    return found


def _settings(methods: list[Method]) -> list[Setting]:
    values: dict[str, dict[str, list[Holder]]] = defaultdict(lambda: defaultdict(list))
    for method in methods:
        levels_with = defaultdict(list)
        for level, runs in method.levels.items():
            for path_and_value in runs[0].settings.items():
                levels_with[path_and_value].append(level)
        for (path, value), levels in levels_with.items():
            values[path][value].append(holder(method, levels))
    return [Setting(path, values[path]) for path in sorted(values, key=lambda path: path.removesuffix(".type"))]
