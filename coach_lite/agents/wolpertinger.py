"""Wolpertinger (Dulac-Arnold et al., 2015): DDPG among very many discrete actions, embedded on an even grid."""

import math
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from torch import Tensor

from ..exploration.base import Exploration, ExplorationParameters
from ..exploration.noise import AdditiveNoiseParameters
from ..filters.action_tables import BoxDiscretization
from ..functional.batches import Batch, Observation
from ..functional.decisions import DeterministicAction, as_action
from ..functional.grids import Grid
from ..heads.actor import WolpertingerActorHeadParameters
from ..networks.network import NetworkParameters, Pass
from ..parameters import Count
from ..spaces import ACTION, MASK, ActionSpace
from .base import AgentContext
from .composition import require_actions
from .ddpg import DDPGAgent, DDPGAgentParameters, DDPGAlgorithmParameters

_MOST_ACTIONS = 2**22  # float32 must tell the halves of a cell apart


def _networks() -> dict[str, NetworkParameters]:
    networks = DDPGAgentParameters().revalidated().network_wrappers
    networks["actor"].heads_parameters = [WolpertingerActorHeadParameters()]
    return networks


class WolpertingerAlgorithmParameters(DDPGAlgorithmParameters):
    """DDPG's settings, and how the actor's proposal becomes a discrete action."""

    k: Count = 1
    """How many of the actions nearest to the proposal the critic chooses among."""
    action_embedding_width: Count = 1
    """The axes of the grid on which the actions lie. With a `BoxDiscretization`, give the dimensions of the Box."""


class WolpertingerAgentParameters(DDPGAgentParameters):
    """DDPG for very many discrete actions, of which neighbours have similar effects (Dulac-Arnold et al., 2015)."""

    path = "WolpertingerAgent"

    algorithm: WolpertingerAlgorithmParameters = WolpertingerAlgorithmParameters()
    network_wrappers: dict[str, NetworkParameters] = _networks()
    exploration: ExplorationParameters | None = AdditiveNoiseParameters()


class Proposal(NamedTuple):
    """The actor's point, and the way from any point to a discrete action."""

    point: DeterministicAction
    refine: Callable[[Tensor], Tensor]


class Refining(Exploration):
    """Lets an exploration policy move the proposed point, and then turns that into a discrete action."""

    def __init__(self, noise: Exploration) -> None:
        super().__init__(ExplorationParameters(), noise.context)
        self.noise = noise

    def explore(self, decision: Proposal) -> Tensor:
        return decision.refine(self.noise.explore(decision.point))

    def evaluate(self, decision: Proposal) -> Tensor:
        return decision.refine(self.noise.evaluate(decision.point))

    def sample(self, decision: Proposal) -> Tensor:
        return decision.refine(self.noise.sample(decision.point))

    def best(self, decision: Proposal) -> Tensor:
        return decision.refine(self.noise.best(decision.point))

    def restart(self, ended: Tensor) -> None:
        self.noise.restart(ended)


class WolpertingerAgent(DDPGAgent):
    """Its networks and its noise work on the grid, and its memory and the environment get the actions' numbers."""

    def __init__(self, params: WolpertingerAgentParameters, context: AgentContext) -> None:
        algorithm, actions = params.algorithm, context.actions
        fits = actions.is_discrete and actions.choices[0] <= _MOST_ACTIONS
        require_actions(params, actions, fits, f"one discrete choice among at most {_MOST_ACTIONS:,} options")
        if algorithm.k > actions.choices[0]:
            raise algorithm.error("k", f"is {algorithm.k:,}, but there are only {actions.choices[0]:,} actions.")
        if algorithm.k > 1 and context.privileged:
            raise algorithm.error("k", "must be 1 with privileged observations, since the critic would act on them.")
        corner = np.ones(algorithm.action_embedding_width)
        super().__init__(params, replace(context, actions=ActionSpace(-corner, corner)))
        self.context, self.decision, self.exploration = context, Proposal, Refining(self.exploration)
        self.grid = Grid(_grid_sizes(params, actions.choices[0]), algorithm.k)

    def decide(self, forward: Pass) -> Any:
        """The actor's proposal."""
        return Proposal(self.propose(forward), partial(self._refine, forward))

    def propose(self, forward: Pass) -> DeterministicAction:
        """The actor learns from its own point, and not from the action that the critic would make of it."""
        return super().decide(forward)

    def sample(self, memory: Any) -> Batch:
        """A batch in which each action is replaced by its point on the grid."""
        batch = super().sample(memory)
        return replace(batch, action=self.grid.points(batch.action[:, 0].long()))

    def inspect(self, forward: Pass, decision: Any) -> dict[str, Tensor]:
        """The critic's "value" of the best action."""
        return {"value": self._values_of(forward, self.exploration.best(decision).long())[:, 0]}

    def check_on(self, observation: Observation) -> None:
        """Refuse action masks too."""
        if MASK in observation:
            problem = "cannot obey an action mask, since all the nearest actions may be illegal."
            raise self.params.error("", f"{problem} Use a value agent, or PPO.")
        super().check_on(observation)

    def _refine(self, forward: Pass, point: Tensor) -> Tensor:
        nearest = self.grid.nearest(point)
        if self.grid.k > 1:
            nearest = nearest.gather(1, self._values_of(forward, nearest).argmax(1, keepdim=True))
        return as_action(nearest[:, 0])

    def _values_of(self, forward: Pass, actions: Tensor) -> Tensor:
        """The first critic's value of each of the numbered `actions` [B, count]."""
        count = actions.shape[1]
        repeated = {
            key: rows.unsqueeze(1).expand(-1, count, *rows.shape[1:]).flatten(0, 1)
            for key, rows in forward.observation.items()
        }
        judging = Pass(repeated | {ACTION: self.grid.points(actions.flatten())}, forward.mode)
        return judging(self.critic)[0].only().mean().view(-1, count)


def _grid_sizes(params: WolpertingerAgentParameters, actions: int) -> list[int]:
    """The bins of a `BoxDiscretization` if it lists them, or else equally many points on each axis."""
    width = params.algorithm.action_embedding_width
    filters = list(params.output_filter.action_filters.values()) if params.output_filter else []
    bins = filters[-1].num_bins_per_dimension if filters and isinstance(filters[-1], BoxDiscretization) else None
    sizes = bins if isinstance(bins, list) and len(bins) == width else [round(actions ** (1 / width))] * width
    if math.prod(sizes) != actions:
        problem = f"is {width}, but {actions:,} actions do not fill a grid with that many equal axes."
        raise params.algorithm.error("action_embedding_width", f"{problem} Give the dimensions of the Box, or 1.")
    return sizes
