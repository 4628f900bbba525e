"""The whole way from a raw observation to the environment's action: filters, networks and exploration."""

import copy
from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor, nn

from ..agents.base import Agent, AgentContext
from ..agents.settings import AgentParameters
from ..environments.base import EnvironmentParameters
from ..errors import InputError
from ..exploration.base import uniform_actions
from ..filters.inputs import InputFilter, InputPipeline
from ..filters.outputs import OutputFilter, OutputPipeline
from ..filters.stacking import ObservationStackingFilter
from ..filters.values import RewardClippingFilter
from ..functional.batches import RESTART, STATE, Observation
from ..functional.decisions import ActionValues
from ..functional.lanes import where_lanes
from ..networks.network import Mode, Pass
from ..networks.summary import count_weights, describe_network
from ..schedules import as_schedule
from ..spaces import MASK, OBSERVATION, Spaces
from .predictions import VALUE_ESTIMATES, predictions

STARTED = "started"
PolicyState = dict[str, Tensor]
"""What a policy remembers of an episode, one row for each environment. All zeros starts an episode."""


class Policy(nn.Module):
    """An agent between its filters. Training, evaluation and deployment all choose their actions in `act`."""

    def __init__(
        self, params: AgentParameters, env_params: EnvironmentParameters, spaces: Spaces, lanes: int | None = None
    ) -> None:
        """`lanes` is the number of rows that it acts on in training. None is one for each environment."""
        super().__init__()
        if env_params.privileged_observations is not None and not spaces.agents:  # a group's spaces have them
            try:
                spaces = spaces.with_privileged(env_params.privileged_observations)
            except InputError as error:
                raise env_params.error("privileged_observations", str(error)) from None
        self.spaces, lanes = spaces, lanes or env_params.num_envs
        context = lanes, as_schedule(params.algorithm.discount).value(0)
        input_filter = params.input_filter or _default_input_filter(env_params)
        self.input_filter: InputPipeline = input_filter.build(spaces.observations, *context, stored=True)
        stacked = self.input_filter.stacked_leaves
        self.pre_network_filter: InputPipeline = params.pre_network_filter.build(stacked, *context, stored=False)
        self.output_filter: OutputPipeline = (params.output_filter or OutputFilter()).build(spaces.actions)
        if spaces.masked and self.output_filter.changes_choices:
            raise params.error("output_filter", "changes the actions that the mask refers to. Remove one of the two.")
        seen = AgentContext(self.pre_network_filter.leaves, self.output_filter.actions, lanes, spaces.privileged)
        self.agent: Agent = params.build(seen)
        self.plan = self.agent.plan()

    @property
    def device(self) -> torch.device:
        """Where its tensors are."""
        return self.agent.discount.tensor.device

    def for_agent(self, name: str) -> Self:
        """This policy, with the same weights, as one of the agents that share it."""
        view = copy.copy(self)
        view.spaces = replace(self.spaces, agent=name)
        return view

    def initial_state(self, rows: int) -> PolicyState:
        """The state of this many episodes at their start."""
        state = {STATE: torch.zeros(rows, self.agent.state_size)} if self.agent.state_size else {}
        for key, stacking in self.input_filter.stacking.items():
            leaf = self.input_filter.leaves[key]
            dtype = getattr(torch, leaf.stored_dtype.name)
            state[f"frames/{key}"] = torch.zeros(rows, stacking.size, *leaf.shape, dtype=dtype)
            state[STARTED] = torch.zeros(rows, dtype=torch.bool)
        return {name: tensor.to(self.device) for name, tensor in state.items()}

    def act(
        self,
        forward: Pass,
        choose: Callable[[Any], Tensor] | None,
        keep_state: Callable[[Tensor], object],
        note: Callable[[dict[str, Tensor]], object] | None = None,
    ) -> Tensor:
        """The environment's action rows for the observation of `forward`, which is stacked and filtered.

        `choose` turns the agent's decision into its action, and None draws a legal one uniformly. `keep_state` is
        given the next recurrent state, if there is one. `note` is given the columns that a memory keeps.
        """
        agent = self.agent
        decision = agent.decide(forward) if choose or self.plan.columns else None
        if choose:
            action = choose(decision)
        else:
            mask = forward.observation.get(MASK)
            action = uniform_actions(agent.context.actions, agent.context.num_envs, mask, self.device)
        if note:
            note({"action": action, **agent.notes(forward, decision, action)})
        if agent.state_size:
            keep_state(forward.next_state(agent.recurrent_towers))
        return self.output_filter(action)

    def forward(self, raw: Observation, state: PolicyState, deterministic: bool = True) -> tuple[Tensor, PolicyState]:
        """The environment's action rows and the next state. Unless `deterministic`, it acts as in evaluation."""
        choose = self.agent.exploration.best if deterministic else self.agent.exploration.evaluate
        return self._respond(raw, state, Mode.EVALUATE, choose)

    def sample(self, raw: Observation, state: PolicyState) -> tuple[Tensor, PolicyState]:
        """Like `forward`, but with actions such as training would try."""
        return self._respond(raw, state, Mode.ACT, self.agent.exploration.sample)

    def reset_targets(self) -> None:
        """Give each target network the weights of its online one."""
        for name, target in self.agent.targets.items():
            target.load_state_dict(self.agent.online[name].state_dict())

    def inspect(self, raw: Observation, state: PolicyState) -> dict[str, Tensor]:
        """What the agent predicts for each row, in the environment's units. A privileged critic has no say."""
        found = predictions(self, Pass(self._as_seen(raw, state)[0], Mode.EVALUATE))
        has_blind_critic = self.spaces.privileged and self.agent.decision is not ActionValues
        return {name: rows for name, rows in found.items() if not (has_blind_critic and name in VALUE_ESTIMATES)}

    def _respond(
        self, raw: Observation, state: PolicyState, mode: Mode, choose: Callable[[Any], Tensor]
    ) -> tuple[Tensor, PolicyState]:
        observation, next_state = self._as_seen(raw, state)
        action = self.act(Pass(observation, mode), choose, keep_state=lambda rows: next_state.update({STATE: rows}))
        return action, next_state

    def _as_seen(self, raw: Observation, state: PolicyState) -> tuple[Observation, PolicyState]:
        """The observation as the networks get it, and the stacks of frames with it added."""
        observation = self.input_filter(raw | self._blanks(raw))
        next_state: PolicyState = {}
        for key, stacking in self.input_filter.stacking.items():
            frame, started = observation[key].unsqueeze(1), state[STARTED]
            shifted = torch.cat([state[f"frames/{key}"][:, 1:], frame], 1)
            frames = where_lanes(started.view(-1), shifted, stacking.first(frame))
            observation[key] = stacking.join(frames)
            next_state |= {f"frames/{key}": frames, STARTED: torch.ones_like(started)}
        if STATE in state:
            observation |= {STATE: state[STATE][None], RESTART: torch.ones_like(state[STATE][None, :, 0]).bool()}
        return self.pre_network_filter(observation), next_state

    def _blanks(self, raw: Observation) -> Observation:
        """The agent's id, and stand-ins for what only critics see, without which filters and critics cannot run."""
        some, blanks = raw[next(iter(self.spaces.for_acting.observations))], {}
        for key, value in (dict.fromkeys(self.spaces.privileged, 0) | self.spaces.supplied).items():
            leaf = self.spaces.observations[key]
            row = torch.from_numpy(np.array(np.clip(value, leaf.low, leaf.high), leaf.stored_dtype))
            blanks[key] = row.to(some.device).expand(some.shape[0], *leaf.shape)
        return blanks

    def describe(self) -> str:
        """The network graph, with shapes and sizes."""
        agent = self.agent
        lines = [f"actions: {agent.context.actions}" + ", with a mask" * self.spaces.masked]
        lines += [f"only critics see: {', '.join(self.spaces.privileged)}"] * bool(self.spaces.privileged)
        for name, network in agent.networks.items():
            lines += describe_network(name, network, name in agent.targets)
        return "\n".join([*lines, f"total: {count_weights(agent.online):,} weights"])


def describe_policies(policies: Mapping[str, Policy]) -> str:
    """The network graph of each, under its name if it has one."""
    return "\n\n".join(f"{name}:\n" * bool(name) + policy.describe() for name, policy in policies.items())


def _default_input_filter(env_params: EnvironmentParameters) -> InputFilter:
    default = InputFilter()
    if env_params.default_stack_size:
        stacking = ObservationStackingFilter(stack_size=env_params.default_stack_size, stacking_axis=0)
        default.add_observation_filter(OBSERVATION, "stacking", stacking)
    if env_params.default_reward_clipping:
        low, high = env_params.default_reward_clipping
        default.add_reward_filter("clipping", RewardClippingFilter(clipping_low=low, clipping_high=high))
    return default
