"""The levels' policies as one, from the environment's raw observation to its action."""

from collections.abc import Callable, Sequence
from functools import partial

import torch
from torch import Tensor, nn

from ..acting.policy import Policy, PolicyState
from ..functional.batches import Observation
from ..functional.lanes import where_lanes
from ..memories.goals import GoalsSpace, goal_distances
from ..memories.hindsight import DESIRED
from ..spaces import MASK, Spaces
from .levels import Level, count_down

Respond = Callable[[Policy, Observation, PolicyState], tuple[Tensor, PolicyState]]


class Arrival(nn.Module):
    """Tells whether a level has reached its goal."""

    threshold: Tensor

    def __init__(self, goals: GoalsSpace) -> None:
        super().__init__()
        self.key, self.metric = goals.goal_name, goals.distance_metric
        threshold = torch.tensor(goals.reward_type.distance_from_goal_threshold, dtype=torch.float64)
        self.register_buffer("threshold", threshold, persistent=False)

    def forward(self, raw: Observation, goal: Tensor) -> Tensor:
        return (goal_distances(self.metric, raw[self.key], goal) <= self.threshold).all(1)


class HierarchyPolicy(Policy):
    """Its state holds each lower level's goal and the steps left for it, and the levels' own states.

    Every level is asked on every step, and heeded only where it is due, so that one graph serves any batch.
    """

    def __init__(self, levels: Sequence[Level], policies: Sequence[Policy]) -> None:
        nn.Module.__init__(self)
        self.policies = {level.name: policy for level, policy in zip(levels, policies, strict=True)}
        self.levels = nn.ModuleDict(self.policies)
        self.limits = {level.name: level.steps_for_each_goal for level in levels[1:]}
        top, bottom = policies[0], policies[-1]
        self.arrivals = nn.ModuleDict({level.name: Arrival(level.goals) for level in levels[1:]}).to(top.device)
        self.spaces = Spaces(top.spaces.observations, bottom.spaces.action_leaves, bottom.spaces.masked)
        # From outside, it observes as its first level does and acts as its last. `levels` owns these modules.
        vars(self).update(input_filter=top.input_filter, pre_network_filter=top.pre_network_filter, agent=bottom.agent)

    def initial_state(self, rows: int) -> PolicyState:
        """No level has steps left, so each is given a goal at once."""
        state: PolicyState = {}
        for name, policy in self.policies.items():
            state |= {f"{name}/{key}": tensor for key, tensor in policy.initial_state(rows).items()}
            if name in self.limits:
                shape = policy.spaces.observations[DESIRED].shape
                state[f"goal/{name}"] = torch.zeros(rows, *shape, device=self.device)
                state[f"steps_left/{name}"] = torch.zeros(rows, dtype=torch.long, device=self.device)
        return state

    def forward(self, raw: Observation, state: PolicyState, deterministic: bool = True) -> tuple[Tensor, PolicyState]:
        """The environment's action rows and the next state. Unless `deterministic`, it acts as in evaluation."""
        return self._descend(raw, state, partial(Policy.forward, deterministic=deterministic))

    def sample(self, raw: Observation, state: PolicyState) -> tuple[Tensor, PolicyState]:
        """Like `forward`, but every level explores."""
        return self._descend(raw, state, Policy.sample)

    def inspect(self, raw: Observation, state: PolicyState) -> dict[str, Tensor]:
        """Each level's predictions after its name, and the "goal" of each below the top."""
        found = []

        def respond(policy: Policy, seen: Observation, own: PolicyState) -> tuple[Tensor, PolicyState]:
            found.append(policy.inspect(seen, own))
            return policy(seen, own)

        after = self._descend(raw, state, respond)[1]
        goals = {f"{name}/goal": after[f"goal/{name}"] for name in self.limits}
        named = zip(self.policies, found, strict=True)
        return goals | {f"{name}/{key}": rows for name, predictions in named for key, rows in predictions.items()}

    def _descend(self, raw: Observation, state: PolicyState, respond: Respond) -> tuple[Tensor, PolicyState]:
        reached = [self.arrivals[name](raw, state[f"goal/{name}"]) for name in self.limits]
        before = [state[f"steps_left/{name}"] for name in self.limits]
        never = torch.zeros_like(reached[0])
        steps_left, ended = count_down(before, reached, game_over=never)  # a new episode comes with a new state
        after: PolicyState = {}
        action, deciding = self._ask(next(iter(self.policies)), raw, state, after, never, ended[0], respond), ended[1:]
        for name, left, starting, due in zip(self.limits, steps_left, ended, [*deciding, ~never], strict=True):
            earlier = state[f"goal/{name}"]
            goal = after[f"goal/{name}"] = where_lanes(starting, action.float().view_as(earlier), earlier)
            after[f"steps_left/{name}"] = torch.where(starting, self.limits[name], left)
            action = self._ask(name, raw | {DESIRED: goal}, state, after, starting, due, respond)
        return action, after

    def _ask(
        self,
        name: str,
        raw: Observation,
        state: PolicyState,
        after: PolicyState,
        starting: Tensor,
        due: Tensor,
        respond: Respond,
    ) -> Tensor:
        """One level's action. Its own state starts anew with each goal, and moves on in `after` where it is `due`."""
        policy, prefix = self.policies[name], f"{name}/"
        seen = {key: raw[key] for key in (*policy.spaces.observations, *[MASK] * policy.spaces.masked)}
        own = {key.removeprefix(prefix): rows for key, rows in state.items() if key.startswith(prefix)}
        own = {key: _choose(starting, torch.zeros_like(rows), rows) for key, rows in own.items()}
        action, moved = respond(policy, seen, own)
        after |= {prefix + key: _choose(due, moved[key], rows) for key, rows in own.items()}
        return action


def _choose(lanes: Tensor, chosen: Tensor, others: Tensor) -> Tensor:
    if chosen.dtype == torch.bool:  # onnxruntime cannot select among booleans
        return (lanes & chosen) | (~lanes & others)
    return where_lanes(lanes, chosen, others)
