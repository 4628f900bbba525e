"""Hindsight experience replay (Andrychowicz et al., 2017): steps are also learned as if they had aimed at what came.

Goals are drawn and scored when an episode ends, since reward functions are NumPy code. Sampling only looks them up.
"""

from collections.abc import Callable, Mapping
from contextlib import suppress
from enum import StrEnum

import numpy as np
import torch
from torch import Tensor

from ..environments.base import Environments
from ..environments.capabilities import describe
from ..environments.goal_functions import Infos, MissingInfoError
from ..errors import RunError, suggest
from ..functional.batches import Batch, Observation
from ..functional.lanes import where_lanes
from ..parameters import Count
from ..spaces import Leaf
from .base import MemoryContext, Outcomes
from .episodic import EpisodicExperienceReplay, EpisodicExperienceReplayParameters
from .extra_rewards import GoalDependence, extra_rewards, refusal
from .finished_steps import FinishedSteps
from .goals import GoalsSpace, LevelGoals

ACHIEVED, DESIRED = "achieved_goal", "desired_goal"


class HindsightGoalSelectionMethod(StrEnum):
    """Which steps supply the goals that a transition is replayed with."""

    Future = "Future"
    Final = "Final"
    Episode = "Episode"
    Random = "Random"


class EpisodicHindsightExperienceReplayParameters(EpisodicExperienceReplayParameters):
    """Replays steps with the observation key "desired_goal" replaced by goals that were achieved."""

    path = "EpisodicHindsightExperienceReplay"

    hindsight_transitions_per_regular_transition: Count = 4
    """How many goals each step gets besides its own. They do not count towards `max_size`."""
    hindsight_goal_selection_method: HindsightGoalSelectionMethod = HindsightGoalSelectionMethod.Future
    """What was achieved by this step or a later one, by the episode's last, by any of its steps, or by any stored."""
    goals_space: GoalsSpace | None = None
    """None uses the key "achieved_goal", and the environment's `compute_reward` and `compute_terminated`."""


class EpisodicHindsightExperienceReplay(EpisodicExperienceReplay):
    """Keeps `count` imagined goals beside each record, with the rewards that they would have brought."""

    knows_returns = False
    lanes_may_sit_out = True
    params: EpisodicHindsightExperienceReplayParameters
    real_successes: Tensor
    """How many steps that reached their own goal went on, and how many terminated. Imagined ones do as most did."""
    disagreements: Tensor
    """The votes of `GoalDependence`."""

    def __init__(
        self,
        params: EpisodicHindsightExperienceReplayParameters,
        context: MemoryContext,
        columns: Mapping[str, Leaf] = {},
    ) -> None:
        given = context.environments.goals_space if isinstance(context.environments, LevelGoals) else None
        space = params.goals_space or given
        achieved = space.goal_name if space else ACHIEVED
        _check_goals(params, context, space, achieved)
        goal, count = context.leaves[DESIRED], params.hindsight_transitions_per_regular_transition
        # A goal holds for a whole sequence and the n steps beyond it, so each is scored that far ahead.
        scores = count, context.sequence_length + context.n_step - 1
        columns = {
            **columns,
            "goals": Leaf.box((count, *goal.shape), goal.stored_dtype),
            "goal_rewards": Leaf.box(scores),
            "goals_reached": Leaf.box(scores, np.bool_),
            "failed": Leaf.box((), np.bool_),  # terminated short of its own goal, and so under any other
        }
        super().__init__(params, context, columns)
        self.achieved, (self.count, self.horizon) = achieved, scores
        self.goals_space = space
        declared = bool(space or context.environments.compute_terminated)
        self.register_buffer("real_successes", self.clock.new_tensor([0, declared]))
        self.register_buffer("disagreements", self.clock.new_zeros(2))
        self._dependence = GoalDependence(self.disagreements)
        self._logged = None
        """The environments, if they keep a log of each episode for this memory."""
        if isinstance(context.environments, Environments) and not space:
            self._logged = context.environments
            self._logged.keep_logs()
        try:
            with suppress(MissingInfoError):  # only real steps have one
                self._score(*np.ones((2, 3, *goal.shape), goal.stored_dtype))
        except RunError as error:
            raise params.error("goals_space", str(error)) from error

    def sequences_from(self, start: Tensor, env: Tensor) -> Batch:
        """Each sequence aims at its real goal or at one of its imagined ones, all equally likely."""
        steps = torch.arange(self.context.sequence_length, device=start.device)[:, None]
        ahead = torch.arange(self.context.n_step, device=start.device)
        time, slot = start + steps, self.slot(start, env)
        drawn = torch.randint(self.count + 1, start.shape, device=start.device)  # the last stands for the real goal
        relabelled = ((drawn < self.count) & (time <= self.episode_end(start, env))).flatten()
        goal = drawn.clamp(max=self.count - 1)
        scores = slot[:, None], goal[:, None], steps[..., None] + ahead
        reached = self.columns["goals_reached"][scores].flatten(0, 1)
        goals = self.columns["goals"][slot, goal].expand(*time.shape, *self.context.leaves[DESIRED].shape).flatten(0, 1)

        env = env.expand(time.shape).flatten()
        real = self.outcomes(time.flatten(), env, len(ahead))
        failed = self.columns["failed"][self.slot(time.view(-1, 1) + ahead, env[:, None])]
        terminated = failed | (reached & (self.real_successes[1] > self.real_successes[0]))
        imagined = self.columns["goal_rewards"][scores].flatten(0, 1), terminated, real.done | terminated
        outcomes = Outcomes(*(torch.where(relabelled[:, None], *pair) for pair in zip(imagined, real, strict=True)))
        if stacking := self.context.stacking.get(DESIRED):
            goals = stacking.join(torch.stack([goals] * stacking.size, 1))

        def aim(observation: Observation) -> Observation:
            return observation | {DESIRED: where_lanes(relabelled, goals, observation[DESIRED])}

        return self.assemble(time, env, outcomes, aim)

    @torch.no_grad()
    def end_episodes(self, envs: list[int], last_rewards: np.ndarray | None = None) -> None:
        """Draw and score the goals of these lanes' latest episodes."""
        if not envs:
            return
        ended = torch.tensor(envs, device=self.clock.device)
        lengths = self.now_in(ended) - self.finished.maximum(self.oldest())[ended]
        # One row for each step of these episodes, end to end.
        env, length = ended.repeat_interleave(lengths), lengths.repeat_interleave(lengths)
        last = (lengths.cumsum(0) - 1).repeat_interleave(lengths)
        row = torch.arange(len(env), device=env.device)
        end = self.now_in(env) - 1
        time = end - (last - row)
        slot, achieved = self.slot(time, env), self._achieved_by(time, env)
        self.columns["episode_end"][slot] = end
        self.finished[ended] = self.now_in(ended)

        steps = FinishedSteps(self._logged, envs, lengths.tolist())
        later = (row[:, None] + torch.arange(self.horizon, device=row.device)).minimum(last[:, None])
        try:
            extra = self._score_real_goals(slot, achieved, steps)
            goals = self._draw_goals(achieved, row, last, length)
            self._score_imagined_goals(slot, achieved, goals, later, extra, steps)
        except MissingInfoError:
            self._keep_real_goals(slot, later)

    def _score_real_goals(self, slot: Tensor, achieved: Tensor, steps: FinishedSteps) -> Tensor:
        """Note how the steps fared under their own goals. Returns what each paid whatever its goal."""
        desired = self.frames.tables[DESIRED][slot]
        reward, reached = self._scored(achieved, desired, steps.infos(np.arange(len(slot))))
        terminated = self.columns["terminated"][slot]
        self.columns["failed"][slot] = terminated & ~reached
        self.real_successes += terminated[reached].long().bincount(minlength=2)
        if self.goals_space:
            self.columns["reward"][slot] = self._filtered(reward)
            return torch.zeros_like(reward)
        if steps.rewards is None:  # only the stored rewards are known, and those have been filtered
            paid, computed = self.columns["reward"][slot].numpy(force=True), self._filtered(reward).numpy(force=True)
        else:
            paid, computed = steps.rewards, reward.numpy(force=True)
        extra = extra_rewards(paid, computed)
        if steps.transformed and np.count_nonzero(extra) > len(extra) / 2:
            raise refusal(paid, computed, "frame_skip or a wrapper transforms every reward")
        distance = (achieved.double() - desired.double()).reshape(len(slot), -1).norm(dim=1)
        self._dependence.add(computed, extra, distance.numpy(force=True), len(steps.lengths))
        return torch.from_numpy(extra).to(slot.device)

    def _score_imagined_goals(
        self, slot: Tensor, achieved: Tensor, goals: Tensor, later: Tensor, extra: Tensor, steps: FinishedSteps
    ) -> None:
        """`later` has, for each step, the rows of the steps for which its goals hold."""
        shape = len(slot), self.count, self.horizon
        rows = later[:, None].expand(shape).flatten()
        desired = goals[:, :, None].expand(*shape, *goals.shape[2:]).flatten(0, 2)
        reward, reached = self._scored(achieved[rows], desired, steps.infos(rows.numpy(force=True)))
        reward = self._filtered(reward) + extra[rows] if steps.rewards is None else self._filtered(reward + extra[rows])
        self.columns["goals"][slot] = goals
        self.columns["goal_rewards"][slot] = reward.view(shape)
        self.columns["goals_reached"][slot] = reached.view(shape)

    def _keep_real_goals(self, slot: Tensor, later: Tensor) -> None:
        """Steps that cannot be scored, such as logged ones without their infos, are learned only as they happened."""
        self.columns["goals"][slot] = self.frames.tables[DESIRED][slot][:, None]
        self.columns["goal_rewards"][slot] = self.columns["reward"][slot[later]][:, None]
        self.columns["goals_reached"][slot] = False
        self.columns["failed"][slot] = self.columns["terminated"][slot]

    def _achieved_by(self, time: Tensor, env: Tensor) -> Tensor:
        return self.frames.tables[self.achieved][self.successor_slot(time, env)].to(self.columns["goals"].dtype)

    def _draw_goals(self, achieved: Tensor, row: Tensor, last: Tensor, length: Tensor) -> Tensor:
        draws = torch.rand(len(row), self.count, dtype=torch.float64, device=row.device)
        method = self.params.hindsight_goal_selection_method
        if method == HindsightGoalSelectionMethod.Random and self.context.lanes_sit_out:
            counts = self.clock - self.oldest()
            records = self._locate((draws.flatten() * counts.sum()).long(), counts, counts.cumsum(0))
            return self._achieved_by(*records).unflatten(0, draws.shape)
        if method == HindsightGoalSelectionMethod.Random:
            index = (draws * (self.now - self.oldest()) * len(self.envs)).long()
            return self._achieved_by(self.oldest() + index // len(self.envs), index % len(self.envs))
        among_last = {"Future": last - row + 1, "Final": torch.ones_like(row), "Episode": length}[method]
        return achieved[last[:, None] - (draws * among_last[:, None]).long()]

    def _filtered(self, reward: Tensor) -> Tensor:
        return self.context.input_filter.reward(reward) if self.context.input_filter else reward

    def _scored(self, achieved: Tensor, desired: Tensor, infos: Infos | None) -> tuple[Tensor, Tensor]:
        reward, reached = self._score(achieved.numpy(force=True), desired.numpy(force=True), infos)
        if not np.isfinite(reward).all():
            index = np.isfinite(reward).argmin()
            problem = f"is {reward[index]} for the achieved goal {achieved[index]} and the goal {desired[index]}"
            raise RunError(f"the hindsight reward {problem}. It must be finite for any two goals.")
        return torch.from_numpy(reward).to(achieved.device), torch.from_numpy(reached).to(achieved.device)

    def _score(
        self, achieved: np.ndarray, desired: np.ndarray, infos: Infos | None = None
    ) -> tuple[np.ndarray, np.ndarray]:
        """The rewards, and whether each goal is reached."""
        if self.goals_space:
            return self.goals_space.score(achieved, desired)

        def call(function: Callable[..., np.ndarray], outcome: np.ndarray) -> np.ndarray:
            result = function(outcome, desired, infos) if infos else function(outcome, desired)
            return result.reshape(len(desired))

        environments = self.context.environments
        try:
            reward = call(environments.compute_reward, achieved)
            if environments.compute_terminated:
                return reward, call(environments.compute_terminated, achieved)
            return reward, reward == call(environments.compute_reward, desired)
        except Exception as error:
            if isinstance(error, MissingInfoError) and self._logged:
                raise
            raise RunError(
                f"the environment cannot score two goals: {describe(error)}\n"
                "Put all that the reward needs into the goals or each step's info, or give the memory a goals_space."
            ) from error


def _check_goals(
    params: EpisodicHindsightExperienceReplayParameters, context: MemoryContext, space: GoalsSpace | None, achieved: str
) -> None:
    leaves = context.leaves
    for key in (DESIRED, achieved):
        if key not in leaves:
            problem = f"needs an array under the observation key {key!r}. {suggest(key, leaves)}"
            raise space.error("goal_name", problem) if space and key == achieved else params.error("", problem)
    source, goal = leaves[achieved], leaves[DESIRED]
    if achieved == DESIRED or source.shape != goal.shape or not np.can_cast(source.dtype, goal.dtype, "same_kind"):
        raise params.error("", f"{achieved!r} must be another key than {DESIRED!r}, with its shape and kind of dtype.")
    for chain in context.input_filter.chains if context.input_filter else ():
        if chain.key in (achieved, DESIRED) and len(chain):
            problem = f"scores goals as the environment gave them, but input_filter changes {chain.key!r}."
            raise params.error("", f"{problem} Move that filter to pre_network_filter.")
    if not (space or (context.environments and context.environments.compute_reward)):
        raise params.error("goals_space", "must be given, since the environment has no compute_reward.")
