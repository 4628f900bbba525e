"""Steps a vector environment as one, where it never spends a step on a reset."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from typing import Any

import numpy as np
from gymnasium.vector import AsyncVectorEnv, AutoresetMode, SyncVectorEnv

from ..errors import InputError, RunError
from ..spaces import MASK
from .base import Environments, Episode
from .buffers import StepBuffers
from .calls import Outcome, call_batch
from .capabilities import LARGEST_REWARD, describe, failure, read_metrics, read_reward, read_spaces
from .codec import action_reader, encode_leaf, encode_mask
from .given_objects import label
from .goal_functions import goal_function
from .gym import GymVectorEnvironment
from .levels import blaming
from .precision import PrecisionCheck
from .running_statistics import refuse_running_statistics
from .step_info import InfoReader, info_request
from .step_log import EpisodeLog, StepLog
from .vectors import Vector, final_step, first_frame, row, stack_actions


class WholeBatch(Environments):
    def __init__(self, params: GymVectorEnvironment, seed: np.random.SeedSequence, vector: Vector) -> None:
        super().__init__(params, seed, vector.env.num_envs)
        self._params, self._vector, self._logged_info = params, vector, params.logged_info
        env = vector.env
        with ExitStack() as on_failure, blaming(params, "level", params.level):
            on_failure.callback(self.close)
            if params.max_replay_steps:
                params.refuse_changed("max_replay_steps", because="a whole batch is never replayed")
            self.spaces, self._mask_source = read_spaces(
                env.single_observation_space,
                env.single_action_space,
                params.ignored_observations,
                env.reset()[1],
                has_method=hasattr(env, "action_masks"),
                use_masks=params.use_action_masks,
            )
            on_failure.pop_all()
        keys, is_required = info_request()
        self.spaces = replace(self.spaces, info_keys=keys)
        self.buffers = StepBuffers.allocate(self.spaces, self.num_envs)
        self._infos = [InfoReader(self.buffers.info, index, is_required) for index in range(self.num_envs) if keys]
        kind = "batch" if params.is_instance() else type(env.unwrapped).__name__
        self.description = f"{self.num_envs} x {label(params.level)}, stepped as one {kind}"
        self.compute_reward = goal_function(getattr(env.unwrapped, "compute_reward", None), np.float32)
        self.compute_terminated = goal_function(getattr(env.unwrapped, "compute_terminated", None), bool)
        self._readers = [action_reader(self.spaces, action) for action in self.buffers.action]
        self._scores = np.zeros(self.num_envs)
        self._lengths = np.zeros(self.num_envs, int)
        self._logs: list[StepLog] = []
        self._watched: int | None = None
        """The environment whose next observation is checked for its precision."""

    def _step(self) -> Sequence[Episode]:
        buffers, same_step = self.buffers, self._vector.mode == AutoresetMode.SAME_STEP
        self._lengths += 1
        with self._naming(None):
            actions = stack_actions(self._vector.env.single_action_space, [read() for read in self._readers])
            observations, rewards, terminated, truncated, infos = self._vector.env.step(actions)
            buffers.terminated[:] = terminated
            ended = np.logical_or(terminated, truncated)
            buffers.truncated[:] = ended ^ buffers.terminated
            rewards = self._checked(np.asarray(rewards))
            self._write_all(observations, infos, final=ended & (not same_step))
            if self._watched is not None and (same_step or not ended[self._watched]):
                self._show(row(observations, self._watched))
        buffers.reward[:] = rewards
        self._scores += rewards
        for index in range(self.num_envs if self._logs or self._infos else 0):
            with self._naming(index):
                info = final_step(infos, index)[1] if same_step and ended[index] else row(infos, index)
                if self._logs:
                    self._logs[index].add(rewards[index], info, ended[index])
                if self._infos:
                    self._refuse_rounded_info(info)
                    self._infos[index].add(info)
        for key, array in buffers.observation.items():
            buffers.next_observation[key][:] = array

        episodes = []
        indices = ended.nonzero()[0].tolist()
        for index in indices:
            with self._naming(index):
                if same_step:
                    observation, info = final_step(infos, index)
                    self._write(buffers.next_observation, index, observation, info, final=True)
                else:
                    info = row(infos, index)
                metrics = read_metrics(info, self._logged_info)
            if self._infos:
                metrics |= self._infos[index].metrics()
                self._infos[index].begin()
            episodes.append(Episode(index, float(self._scores[index]), int(self._lengths[index]), metrics))
            self._scores[index] = self._lengths[index] = 0
        if indices and not same_step:
            with self._naming(None):
                for index, start in zip(indices, self._vector.restart(indices), strict=True):
                    with self._naming(index):
                        self._write(buffers.observation, index, *start, final=False)
                        if index == self._watched:
                            self._show(start[0])
        return episodes

    def _refuse_rounded_info(self, info: dict[str, Any]) -> None:
        """Gymnasium gives a key's whole array the type of the first environment's entry, so 0 and 0.7 become 0, 0."""
        if isinstance(self._vector.env.unwrapped, SyncVectorEnv | AsyncVectorEnv):
            for key in self.spaces.info_keys:
                if isinstance(info.get(key), np.integer | np.bool_):
                    raise InputError(
                        f"the info {key!r} is no float, so Gymnasium's vector environment may have rounded those of"
                        " other environments. Always give a float, such as 0.0."
                    )

    def _show_next_observation(self, check: PrecisionCheck) -> None:
        self._watched = check.begin_look(self.num_envs)

    def _show(self, observation: Any) -> None:
        assert self._precision
        self._watched = None
        self._precision.add(observation)

    def _checked(self, rewards: np.ndarray) -> np.ndarray:
        if rewards.shape != (self.num_envs,):
            raise InputError(f"the rewards have shape {rewards.shape}, but must have shape {(self.num_envs,)}.")
        if rewards.dtype.kind in "biuf" and np.abs(rewards).max() <= LARGEST_REWARD:
            return rewards
        for index, reward in enumerate(rewards):
            with self._naming(index):
                read_reward(reward)
        return rewards.astype(float)

    def _write_all(self, observations: Any, infos: Any, final: np.ndarray) -> None:
        try:
            self._write(self.buffers.observation, None, observations, infos, final)
        except InputError:  # go through the rows, to name the environment
            for index in range(self.num_envs):
                with self._naming(index):
                    self._write(
                        self.buffers.observation, index, row(observations, index), row(infos, index), final[index]
                    )
            raise

    def _write(self, arrays: dict[str, np.ndarray], index: int | None, observation: Any, info: Any, final: Any) -> None:
        """Write one environment's row, or for None all of them."""
        rows, batch = (slice(None), (self.num_envs,)) if index is None else (index, ())
        for key, leaf in self.spaces.observations.items():
            arrays[key][rows] = encode_leaf(key, leaf, observation, batch)
        if self._mask_source == "method":
            already_reset = arrays is self.buffers.next_observation
            mask = None if already_reset else self._vector.env.action_masks()[rows]  # type: ignore[attr-defined]
        else:
            mask = self._mask_source and (info if self._mask_source == "info" else observation).get(MASK)
        if self._mask_source:
            arrays[MASK][rows] = encode_mask(self.spaces, mask, batch, final)

    @contextmanager
    def _naming(self, index: int | None) -> Iterator[None]:
        try:
            yield
        except RunError:
            raise
        except Exception as error:
            if index is None:
                raise RunError(f"the vector environment failed: {describe(error)}") from error
            raise failure(index, int(self._lengths[index]), error) from error

    def _refuse_running_statistics(self) -> None:
        with blaming(self._params, "level", self._params.level):
            refuse_running_statistics(self._vector.env)

    def _require_method(self, method: str) -> None:
        self._vector.method(method)

    def _call(self, call: str) -> list[Outcome]:
        return call_batch(call, self._vector.method, self.num_envs)

    def scores(self) -> list[float]:
        return self._scores.tolist()

    def keep_logs(self) -> None:
        self._logs = [StepLog() for _ in range(self.num_envs)]

    def episode_logs(self, with_infos: bool) -> list[EpisodeLog | None]:
        return [log.finished(with_infos) for log in self._logs]

    def render(self) -> Any:
        return first_frame(self._vector.env)

    def close(self) -> None:
        self._vector.close()

    def can_lend(self) -> bool:
        return self.num_envs > 1 or bool(self.buffers.terminated[0] or self.buffers.truncated[0])

    def identities(self) -> set[int]:
        return {id(self._params.level if self._params.is_instance() else self._vector.env)}

    def _reset(self, seeds: list[int]) -> None:
        self._scores[:] = self._lengths[:] = 0
        for log in self._logs:
            log.begin()
        for reader in self._infos:
            reader.begin()
        with self._naming(None):
            self._write_all(*self._vector.start(seeds), final=np.zeros(self.num_envs, bool))
