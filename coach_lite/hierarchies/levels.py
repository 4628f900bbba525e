"""What the levels of a hierarchy are: their names, their spaces, and when each one's turn ends."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from torch import Tensor

from ..agents.settings import AgentParameters, SubgoalTestParameters
from ..errors import suggest
from ..memories.goals import GoalsSpace
from ..memories.hindsight import DESIRED
from ..spaces import ACTION, Leaf, Spaces, covers


@dataclass(frozen=True)
class Level:
    """One level's settings. The top has the `number` 0."""

    number: int
    agent: AgentParameters
    steps_for_each_goal: int
    """How many steps of its own it has for a goal from above. The top has the whole episode, and 0 here."""

    @property
    def name(self) -> str:
        """The name of its learning unit."""
        return f"level_{self.number}"

    @property
    def goals(self) -> GoalsSpace:
        """What the level above may ask of it."""
        assert self.agent.algorithm.in_action_space, "the top level is given no goals"
        return self.agent.algorithm.in_action_space

    @property
    def testing_rate(self) -> float:
        """The share of its subgoals that it tests."""
        algorithm = self.agent.algorithm
        return algorithm.sub_goal_testing_rate if isinstance(algorithm, SubgoalTestParameters) else 0.0

    @property
    def penalty(self) -> float:
        """What a tested subgoal costs it if that is missed."""
        algorithm = self.agent.algorithm
        return algorithm.time_limit if isinstance(algorithm, SubgoalTestParameters) and self.testing_rate else 0.0


def spaces_of(levels: Sequence[Level], task: Spaces) -> list[Spaces]:
    """Each level's spaces. Below the top, a subgoal takes the place of any goal that the task has."""
    subgoals = [_subgoal(level.goals, task) for level in levels[1:]]
    without_goal = {
        key: replace(leaf, route=leaf.route or (key,))
        for key, leaf in task.observations.items()
        if not covers(DESIRED, key)
    }
    seen = [task.observations, *(without_goal | {DESIRED: replace(leaf, route=(DESIRED,))} for leaf in subgoals)]
    uppers = [Spaces(observations, {ACTION: leaf}) for observations, leaf in zip(seen, subgoals, strict=False)]
    return [*uppers, Spaces(seen[-1], task.action_leaves, task.masked)]


def _subgoal(goals: GoalsSpace, task: Spaces) -> Leaf:
    keys = [key for key in task.observations if not covers(DESIRED, key)]
    if goals.goal_name not in keys:
        problem = f"must be the observation key of what has been achieved, and not {goals.goal_name!r}."
        raise goals.error("goal_name", f"{problem} {suggest(goals.goal_name, keys)}")
    leaf = task.observations[goals.goal_name]
    if leaf.categorical:
        raise goals.error("goal_name", f"{goals.goal_name!r} is discrete, and so has no distances. Name a Box.")
    goals.score(*np.zeros((2, 1, *leaf.shape)))  # refuses thresholds that do not fit
    return Leaf.box(leaf.shape, np.float32, leaf.low, leaf.high)


def count_down[Rows: (np.ndarray, Tensor)](
    steps_left: Sequence[Rows], reached: Sequence[Rows], game_over: Rows
) -> tuple[list[Rows], list[Rows]]:
    """After a step of the environment: the steps that each level below the top has left, and whose turn has ended.

    A turn ends with its steps, at its goal, or with any turn above. That finishes one step of the level above.
    Training and the trained policy both go by this, the first with arrays and the second with tensors.
    """
    interrupted = [game_over]
    for arrived in reached:
        interrupted.append(interrupted[-1] | arrived)
    left: list[Rows] = []
    ended: list[Rows] = []
    for before, stopped in zip(steps_left[::-1], interrupted[::-1], strict=False):
        left.insert(0, before - (1 * ended[0] if ended else 1))
        ended.insert(0, stopped | (left[0] <= 0))
    return left, ended
