"""The part of a learning unit that turns observations into actions and outcomes into records. All is tensors."""

from functools import partial
from typing import Any, NamedTuple

import torch
from torch import Tensor

from ..acting.policy import Policy
from ..agents.plan import BONUS, INFO, Bonus
from ..filters.lane_updates import teach_observations, teach_rewards
from ..functional.batches import STATE, Observation
from ..functional.lanes import where_lanes
from ..memories.base import Memory
from ..networks.network import Pass
from ..spaces import MASK


class Outcome(NamedTuple):
    """What each lane's last action brought, before any filter."""

    reward: Tensor
    terminated: Tensor
    truncated: Tensor
    successor: Observation
    """What the action led to, final observations included."""
    observation: Observation | None = None
    """What is acted on next, which after an episode's end starts the next. None leaves that to `Actor.begin`."""
    duration: Tensor | None = None
    """Where lanes sit steps out: the power of the agent's discount that each step takes. None is 1."""
    info: dict[str, Tensor] | None = None
    """The numbers that the agent's `info_keys` ask for."""


class Actor:
    """Each lane goes through `begin`, and then `act` and `observe` in turn. A collector may compile calls of all three.

    Where lanes sit steps out, `active` marks those that a call is for. The others' rows are ignored, and their records,
    recurrent state, exploration and share in the filters' statistics stay as they are.
    """

    def __init__(self, policy: Policy, memory: Memory) -> None:
        self.policy, self.agent, self.plan, self.memory = policy, policy.agent, policy.plan, memory
        self.next_state = torch.zeros(len(memory.envs), self.agent.state_size, device=policy.device)
        """The recurrent state that each lane's last action left."""

    @torch.no_grad()
    def begin(self, observation: Observation, active: Tensor | None = None) -> None:
        """Start episodes from these observations."""
        teach_observations(self.policy.input_filter, observation, active)
        self.memory.begin(self._filtered(observation, torch.zeros_like(self.next_state)), active)
        self.agent.exploration.restart(torch.ones_like(self.memory.envs).bool() if active is None else active)

    @torch.no_grad()
    def cut(self, observation: Observation, marked: Tensor) -> None:
        """Go on from these observations in lanes that were reset in the middle of an episode. It is not compiled."""
        self.memory.cut(marked, self._filtered(observation, torch.zeros_like(self.next_state)))
        for part in (self.agent.exploration, self.policy.input_filter, self.policy.pre_network_filter):
            part.restart(marked)

    @torch.no_grad()
    def act(self, active: Tensor | None = None, heating_up: bool = False, greedy: Tensor | None = None) -> Tensor:
        """The environment's action rows for the lanes' present observations. `greedy` lanes do not explore."""
        observation, exploration = self.memory.current(), self.agent.exploration
        explore = exploration.explore if greedy is None else partial(self._explore_unless, greedy)
        choose = None if heating_up and not self.plan.heatup_using_network_decisions else explore
        if active is None:
            return self.policy.act(Pass(observation), choose, self.next_state.copy_, self.memory.note)
        if MASK in observation:  # a lane that waits may have no legal action
            observation[MASK] = observation[MASK] | ~active[:, None]
        kept = [rows for rows in exploration.state_dict(keep_vars=True).values() if rows.shape[:1] == active.shape]
        before = [rows.clone() for rows in kept]
        keep_state, note = partial(self._keep_state, active), partial(self.memory.note, active=active)
        action = self.policy.act(Pass(observation), choose, keep_state, note)
        for rows, earlier in zip(kept, before, strict=True):
            rows.copy_(where_lanes(active, rows, earlier))
        return action

    def _explore_unless(self, greedy: Tensor, decision: Any) -> Tensor:
        exploration = self.agent.exploration
        return where_lanes(greedy, exploration.best(decision), exploration.explore(decision))

    def _keep_state(self, active: Tensor, state: Tensor) -> None:
        self.next_state.copy_(where_lanes(active, state, self.next_state))

    @torch.no_grad()
    def observe(self, outcome: Outcome, active: Tensor | None = None) -> None:
        """Finish the lanes' steps: teach the filters, and add the records to the memory."""
        memory, input_filter, pre_network = self.memory, self.policy.input_filter, self.policy.pre_network_filter
        done = outcome.terminated | outcome.truncated
        following, goes_on = outcome.observation, active
        if following is None:
            following, goes_on = outcome.successor, ~done if active is None else active & ~done
        teach_observations(input_filter, following, goes_on)
        teach_rewards(input_filter, outcome.reward, done, active)
        reward = input_filter.reward(outcome.reward)
        teach_rewards(pre_network, reward, done, active)
        if not self.plan.on_policy:  # a rollout must come from one fixed policy
            memory.teach_filter(memory.clock.expand(len(done)), memory.envs, active)
        successor = self._filtered(outcome.successor, self.next_state)
        observation = self._filtered(following, self.next_state.masked_fill(done[:, None], 0))
        if outcome.info:
            memory.note({INFO + key: rows for key, rows in outcome.info.items()}, active)
        if memory.context.lanes_sit_out:
            memory.add(reward, outcome.terminated, done, successor, observation, active, outcome.duration)
        else:
            assert active is None and outcome.duration is None, "the collector's Role must set lanes_sit_out"
            memory.add(reward, outcome.terminated, done, successor, observation)
        if self.plan.bonus:
            self._pay(self.plan.bonus, active)
        self.agent.exploration.restart(done if active is None else done & active)

    def _pay(self, bonus: Bonus, active: Tensor | None) -> None:
        """Show the agent the step that was just stored, as a batch would, and store its bonus with it."""
        memory = self.memory
        time = (memory.clock - 1).expand(len(memory.envs))
        step = memory.batch(time[None], memory.envs, n_step=1)
        if active is not None:
            step.weight = active.float()
        amount = bonus.pay(step).float()
        slot = memory.slot(time, memory.envs)
        memory.write(BONUS, slot, amount, active)
        if bonus.joins_reward:
            memory.write("reward", slot, memory.columns["reward"][slot] + amount, active)

    def _filtered(self, raw: Observation, state: Tensor) -> Observation:
        return self.policy.input_filter(raw) | ({STATE: state} if self.agent.state_size else {})
