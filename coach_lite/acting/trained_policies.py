"""The trained policies of a run with several agents."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from .trained_policy import TrainedPolicy


class TrainedPolicies(Mapping[str, TrainedPolicy]):
    """The policy of each agent that learned, by its name. Each remembers its own agent's episode."""

    def __init__(self, agents: Sequence[str], load: Callable[[str], TrainedPolicy]) -> None:
        """A policy is loaded when it is first asked for, since there may be hundreds."""
        self._load = load
        self._policies: dict[str, TrainedPolicy | None] = dict.fromkeys(agents)
        first = self[agents[0]]
        self.path: Path | None = first.path
        """The run directory."""
        self.result: dict[str, Any] | None = first.result
        """The contents of the run's result.json."""

    def __getitem__(self, agent: Any) -> TrainedPolicy:
        policy = self._policies[str(agent)] or self._load(str(agent))
        self._policies[str(agent)] = policy
        return policy

    def __iter__(self) -> Iterator[str]:
        return iter(self._policies)

    def __len__(self) -> int:
        return len(self._policies)

    def __repr__(self) -> str:
        return f"<policies of {', '.join(self)} from {self.path}>"


def any_policy(run: Any) -> Any:
    """One of a run's policies knows the folder, the checkpoint and the preset of all. Anything else stays as it is."""
    return next(iter(run.values())) if isinstance(run, TrainedPolicies) else run
