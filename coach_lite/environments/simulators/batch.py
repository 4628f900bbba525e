"""Copies a simulator's outputs into tensors that keep their addresses, so that all around its step can be compiled."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from gymnasium import Space
from gymnasium.vector import AutoresetMode
from torch import Tensor

from ...errors import InputError
from ...functional.lanes import where_lanes
from ...spaces import MASK, Spaces
from ..capabilities import SUCCESS_KEYS, MaskSource, info_hint
from ..tensors.layout import Layout, Transition, torch_dtype
from ..tensors.monitor import Monitor
from .conventions import Convention, Start, Step

_FINAL_OBSERVATION = ("final_obs", "final_observation")


@dataclass(frozen=True)
class Outputs:
    """What the simulator's last step gave. Compiled steps read these, and never the simulator."""

    observation: dict[str, Tensor]
    final: dict[str, Tensor]
    """The last observation of each episode that ended. Unless the simulator gives that, the one before stands in."""
    reward: Tensor
    terminated: Tensor
    truncated: Tensor
    metrics: dict[str, Tensor]


class Batch:
    """A step is `exchange`, which runs the simulator, and then `finish`, which is all tensor operations."""

    def __init__(
        self,
        convention: Convention,
        spaces: Spaces,
        action_space: Space,
        mask_source: MaskSource,
        logged_info: Sequence[str],
        device: torch.device,
    ) -> None:
        self.convention, self._mask_source, count = convention, mask_source, convention.count
        self.monitor = Monitor(Layout(spaces, action_space, count, device))
        self._layout = Layout(spaces, action_space, count, convention.device or torch.device("cpu"))
        """Checks the simulator's own tensors."""
        self.takes_filler_steps = convention.mode == AutoresetMode.NEXT_STEP
        self.action = torch.zeros(count, spaces.actions.width, dtype=torch.float64, device=device)
        self.has_ended = torch.ones(count, dtype=torch.bool, device=device)
        """Whose episodes the last step ended."""
        self.waits = torch.zeros_like(self.has_ended)
        """Whose next step is a filler, which only resets it."""
        self._is_whole = torch.ones_like(self.has_ended)
        """Whose running episodes have been followed from their start."""
        reward, flags = torch.zeros(count, device=device), [torch.zeros_like(self.has_ended) for _ in range(2)]
        self.outputs = Outputs(self._blank_observation(), self._blank_observation(), reward, flags[0], flags[1], {})
        self._info_keys: dict[str, str] = {}
        """By the name of a metric, its key in the info."""
        self._unseen = set(logged_info)
        self._last_info: Mapping[str, Any] = {}
        self._expect_metrics({key: key for key in logged_info})

    def _blank_observation(self) -> dict[str, Tensor]:
        layout, rows = self.monitor.layout, {}
        for key, leaf in layout.spaces.observations.items():
            dtype = torch.int64 if leaf.categorical else torch_dtype(leaf)  # a wrong category must not wrap around
            rows[key] = torch.zeros(layout.count, *leaf.shape, dtype=dtype, device=layout.device)
        if layout.spaces.masked:
            options = sum(layout.spaces.actions.choices)
            rows[MASK] = torch.ones(layout.count, options, dtype=torch.bool, device=layout.device)
        return rows

    def _expect_metrics(self, keys: dict[str, str]) -> None:
        self._info_keys |= keys
        self.outputs.metrics.update({name: torch.zeros_like(self.outputs.reward) for name in keys})
        self.monitor.expect_metrics(list(keys))

    def try_step(self, first: Start) -> None:
        """Refuse wrong outputs now, and see whether it reports success. One that cannot be reset takes no step."""
        self._keep(self.outputs.observation, *first, "reset" if self.convention.can_reset else "get_observations")
        infos = [first[1]]
        if self.convention.can_reset:
            self.action.copy_(self.monitor.layout.first_action(self.outputs.observation))
            infos.append(self.exchange().info)
        for key in SUCCESS_KEYS:
            values = [self.convention.tensor(info.get(key)) for info in infos]
            if any(isinstance(value, Tensor) and value.shape == self.waits.shape for value in values):
                self._expect_metrics({"success": key})

    def start(self, seed: int) -> dict[str, Tensor]:
        """Reset all the environments if that can be done, and return their observations."""
        convention, outputs = self.convention, self.outputs
        self._keep(outputs.observation, *convention.start(seed), "reset")
        _copy(outputs.final, outputs.observation)
        self.waits.zero_()
        self._is_whole.fill_(True)
        if not convention.can_reset:
            elapsed = convention.attribute("episode_length_buf")
            self._is_whole.copy_(self.has_ended if elapsed is None else self.has_ended & (elapsed == 0))
        return self.monitor.restart(outputs.observation)

    def step(self, action: Tensor) -> Transition:
        """Take a row of `action` in each environment."""
        self.action.copy_(action)
        self.exchange()
        return self.finish()

    @torch.no_grad()
    def exchange(self) -> Step:
        """Give the simulator `action`, and copy what it returns before it can write to that again."""
        convention, layout, outputs = self.convention, self._layout, self.outputs
        step = convention.step(convention.action(layout, self.action))
        outputs.reward.copy_(layout.rows("the reward from step", step.reward, ()))
        outputs.terminated.copy_(layout.flags("terminated from step", step.terminated, or_integers=True))
        outputs.truncated.copy_(layout.flags("truncated from step", step.truncated, or_integers=True))
        self._keep(outputs.observation, step.observation, step.info, "step")
        self._keep_metrics(step.info)
        if convention.mode == AutoresetMode.SAME_STEP:
            for key in _FINAL_OBSERVATION:
                if step.info.get(key) is not None:
                    self._keep(outputs.final, step.info[key], step.info.get("final_info") or {}, f"info[{key!r}]", True)
        elif convention.mode == AutoresetMode.DISABLED and (ended := outputs.terminated | outputs.truncated).any():
            _copy(outputs.final, outputs.observation)
            self._keep(outputs.observation, *convention.restart(ended), "reset")
            for key, rows in outputs.observation.items():  # the others were observed again, perhaps with other noise
                rows.copy_(where_lanes(ended, rows, outputs.final[key]))
        return step

    def _keep(self, kept: dict[str, Tensor], nested: Any, info: Any, source: str, is_final: bool = False) -> None:
        _copy(kept, self._layout.observation(nested, source))
        if self._mask_source == "method":
            mask = None if is_final else self.convention.attribute("action_masks")()
        else:
            mask = self._mask_source and (info if self._mask_source == "info" else nested).get(MASK, None)
        if self._mask_source and not (is_final and mask is None):
            kept[MASK].copy_(self._layout.mask(self.convention.tensor(mask), source))

    def _keep_metrics(self, info: Mapping[str, Any]) -> None:
        """Isaac Lab's "log" has means over the environments that have just ended, which then stand for each."""
        self._last_info = info
        for name, key in self._info_keys.items():
            holder = next((part for part in _parts_of(info) if key in part), None)
            if holder is None:
                continue
            self._unseen.discard(key)
            value, kept = self.convention.tensor(holder[key]), self.outputs.metrics[name]
            if isinstance(value, int | float):
                kept.fill_(value)
            else:
                is_single = isinstance(value, Tensor) and value.numel() == 1
                kept.copy_(value.reshape(()) if is_single else self._layout.rows(f"the info {key!r}", value, ()))

    def refuse_unseen_info(self) -> None:
        """Call it once episodes have ended, by when each key of `logged_info` should have been given."""
        for key in sorted(self._unseen):
            hint = info_hint(key, [name for part in _parts_of(self._last_info) for name in part])
            raise InputError(f"logged_info: episodes have ended, but no info has had {key!r}. {hint}")

    def finish(self) -> Transition:
        """Count the step that `exchange` took, and return it screened."""
        outputs, observation = self.outputs, dict(self.outputs.observation)
        reward, terminated, done = outputs.reward, outputs.terminated, outputs.terminated | outputs.truncated
        if self.takes_filler_steps:
            reward, terminated, done = reward.masked_fill(self.waits, 0), terminated & ~self.waits, done & ~self.waits
            successor = outputs.observation
            if MASK in observation:  # nothing is chosen in a final observation
                observation[MASK] = observation[MASK] | done[:, None]
            self.monitor.length.sub_(self.waits.long())
            self.waits.copy_(done)
        else:
            successor = {key: where_lanes(done, outputs.final[key], rows) for key, rows in observation.items()}
            _copy(outputs.final, observation)
        step = Transition(reward, terminated, done & ~terminated, successor, observation)
        step = self.monitor.finish_step(step, outputs.metrics, {}, self._is_whole)
        self._is_whole.logical_or_(done)
        self.has_ended.copy_(done)
        return step


def _copy(kept: dict[str, Tensor], observation: dict[str, Tensor]) -> None:
    for key, rows in observation.items():
        kept[key].copy_(rows)


def _parts_of(info: Mapping[str, Any]) -> list[Mapping[str, Any]]:
    """Where an episode's metrics may be. After a reset in the same step, only the first is about the old episode."""
    last = info["final_info"] if isinstance(info.get("final_info"), Mapping) else info
    return [part for part in (last, last.get("episode"), last.get("log")) if isinstance(part, Mapping)]
