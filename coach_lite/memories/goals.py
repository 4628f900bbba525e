"""What a goal is, and what reaching it pays. Rewards are NumPy code, which runs outside the compiled steps."""

from enum import StrEnum
from typing import Annotated, Any, ClassVar, NamedTuple

import numpy as np
import torch
from torch import Tensor

from ..environments.goal_functions import GoalFunction
from ..environments.levels import blaming, find
from ..filters.base import FromArray
from ..parameters import NonNegative, Parameters, Positive, Reference


class GoalToRewardConversion(Parameters):
    """Turns the distance from a goal into a reward. A subclass defines `reward`."""

    positional = True

    distance_from_goal_threshold: Annotated[NonNegative | list[NonNegative], FromArray]
    """The greatest distance at which a goal is reached. A list suits a metric that gives several distances."""

    def reward(self, distance: np.ndarray, reached: np.ndarray) -> np.ndarray:
        """`distance` is [goals, distances]."""
        raise NotImplementedError(f"{type(self).__name__} must define reward(distance, reached)")


class ReachingGoal(GoalToRewardConversion):
    """One reward at the goal, and another everywhere else."""

    goal_reaching_reward: float = 0.0
    """The reward of a step that reaches the goal."""
    default_reward: float = -1.0
    """The reward of any other step."""

    def reward(self, distance: np.ndarray, reached: np.ndarray) -> np.ndarray:
        return np.where(reached, self.goal_reaching_reward, self.default_reward)


class InverseDistanceFromGoal(GoalToRewardConversion):
    """Pays 1 / distance."""

    max_reward: Positive = 1.0
    """The most that a step pays."""

    def reward(self, distance: np.ndarray, reached: np.ndarray) -> np.ndarray:
        return 1 / np.maximum(np.linalg.norm(distance, axis=1), 1 / self.max_reward)


class DistanceMetric(StrEnum):
    """The built-in ways to measure how far a goal is. `Elementwise` gives one distance for each element."""

    Euclidean = "Euclidean"
    Cosine = "Cosine"
    Manhattan = "Manhattan"
    Elementwise = "Elementwise"


def goal_distances(metric: str, achieved: Tensor, desired: Tensor) -> Tensor:
    """[goals, distances] by a `DistanceMetric`. It takes tensors, since a hierarchy's policy measures them too."""
    first, second = (goals.reshape(goals.shape[0], -1).double() for goals in (achieved, desired))
    if metric == DistanceMetric.Cosine:  # as half the squared chord, which is 0 for equal goals
        return _squared_length(_direction(first) - _direction(second)) / 2
    if metric == DistanceMetric.Euclidean:
        return _squared_length(first - second).sqrt()
    gaps = (first - second).abs()
    return gaps.sum(1, keepdim=True) if metric == DistanceMetric.Manhattan else gaps


def _squared_length(rows: Tensor) -> Tensor:
    return (rows * rows).sum(1, keepdim=True)


def _direction(rows: Tensor) -> Tensor:
    length = _squared_length(rows).sqrt()
    return rows / (length + (length == 0))


class GoalsSpace(Parameters):
    """Goals for an environment that has no `compute_reward`. Its reward replaces the environment's in learning."""

    positional = True
    DistanceMetric: ClassVar[Any] = DistanceMetric

    goal_name: str
    """The observation key that says what has been achieved, in the form of the key "desired_goal"."""
    reward_type: GoalToRewardConversion
    """Turns the distance into a reward."""
    distance_metric: Reference = "Euclidean"
    """A `DistanceMetric`, or a function from one goal and one achieved goal to their distance."""

    def score(self, achieved: np.ndarray, desired: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The reward for each row of goals, and whether the goal is reached."""
        distance = self._distance(achieved, desired).reshape(len(achieved), -1)
        threshold = np.asarray(self.reward_type.distance_from_goal_threshold)
        if threshold.size not in (1, distance.shape[1]):
            problem = f"has {threshold.size} entries, but the metric gives {distance.shape[1]}. Give one, or one each."
            raise self.reward_type.error("distance_from_goal_threshold", problem)
        reached = np.asarray((distance <= threshold).all(1))
        return self.reward_type.reward(distance, reached).astype(np.float32), reached

    def _distance(self, achieved: np.ndarray, desired: np.ndarray) -> np.ndarray:
        if self.distance_metric not in DistanceMetric.__members__:
            with blaming(self, "distance_metric", self.distance_metric):
                return np.array(list(map(find(self.distance_metric), desired, achieved)), float)
        pair = torch.from_numpy(np.array([achieved, desired], float))
        return goal_distances(self.distance_metric, pair[0], pair[1]).numpy()


class LevelGoals(NamedTuple):
    """What a hierarchy gives a level's memory in the place of environments, whose episodes are not the level's."""

    goals_space: GoalsSpace | None = None
    """What judges a level below the top."""
    compute_reward: GoalFunction | None = None
    """The environment's, for the top level."""
    compute_terminated: GoalFunction | None = None
