"""Q-learning for a team, whose value is mixed from those of its agents: VDN and QMIX.

Q_team(s, a) = mix(Q_1(o_1, a_1), ..., Q_n(o_n, a_n); s) learns towards r + discount * Q_team_target(s', a*), where r
is the mean of the agents' rewards, and each agent chooses its own a*. An agent that is not in the game has the value 0.
"""

from typing import Any

import torch
from torch import Tensor

from ..functional.atoms import squared_or_huber
from ..functional.batches import Batch, Observation
from ..heads.mixer import MixerHead, MixerHeadParameters
from ..memories.base import Memory
from ..networks.embedders import EmbedderScheme, InputEmbedderParameters
from ..networks.middlewares import FCMiddlewareParameters, MiddlewareScheme
from ..networks.network import Mode, NetworkParameters, Pass
from ..spaces import GLOBAL_STATE, OBSERVATION, TEAMMATES, Leaf
from .base import AgentContext
from .dqn import DQNAgent, DQNAgentParameters, DQNAlgorithmParameters, DQNNetworkParameters
from .plan import Losses

MIXER, _TEAM = "mixer", "team"


class VDNAgentParameters(DQNAgentParameters):
    """Value decomposition (Sunehag et al., 2018): DQN for a team, whose value is the sum of its agents' values."""

    path = "VDNAgent"
    learns_as_team = True

    algorithm: DQNAlgorithmParameters = DQNAlgorithmParameters(double_q=True)


class QMIXAgentParameters(VDNAgentParameters):
    """QMIX (Rashid et al., 2018): the network "mixer" reads the global state, and weighs the agents' values."""

    path = "QMIXAgent"
    reads_global_state = True

    network_wrappers: dict[str, NetworkParameters] = {
        "main": DQNNetworkParameters(),
        MIXER: NetworkParameters(
            input_embedders_parameters={OBSERVATION: InputEmbedderParameters(scheme=EmbedderScheme.Empty)},
            middleware_parameters=FCMiddlewareParameters(scheme=MiddlewareScheme.Empty),
            heads_parameters=[MixerHeadParameters()],
        ),
    }


def _team_size(params: VDNAgentParameters, context: AgentContext) -> int:
    if TEAMMATES not in context.privileged:
        raise params.error("", "mixes the values of a team. Use it in a MultiAgentGraphManager, or use DQN.")
    return context.observations[TEAMMATES].shape[0]


class VDNAgent(DQNAgent):
    """Each row of a batch stands for a team at one time. Any value head will do, since only its means are mixed."""

    learns_from_logged_data = False

    def __init__(self, params: VDNAgentParameters, context: AgentContext, **options: Any) -> None:
        size = _team_size(params, context)
        super().__init__(params, context, **options)
        self.team_size = size
        if self.columns:
            raise params.error("exploration", "the members of a team's ensemble must all learn from every step.")

    def sample(self, memory: Memory) -> Batch:
        """The memory's batch, with the rows of each one's whole team among its extras."""
        batch = memory.sample()
        places = torch.arange(self.team_size, device=batch.env.device)
        time = batch.time.view(self.sequence_length, -1).repeat_interleave(self.team_size, 1)
        first_lanes = batch.env.view(self.sequence_length, -1)[0] // self.team_size * self.team_size
        batch.extras[_TEAM] = memory.batch(time, (first_lanes[:, None] + places).flatten())
        return batch

    def losses(self, batch: Batch) -> Losses:
        """The error of each team's value, for each member of the ensemble."""
        team: Batch = batch.extras[_TEAM]
        with torch.no_grad():
            targets = self.team_targets(team)
        taken = [atoms.select(team.choice).mean() for atoms in Pass(team.observation, Mode.LEARN)(self.q)]
        values = [self.team_value(member, team.observation, is_target=False) for member in taken]
        errors = [value - target for value, target in zip(values, targets, strict=True)]
        losses = [squared_or_huber(error, self.q.head.context.huber) for error in errors]
        metrics = {"q_value": torch.stack(values).mean(0)}
        return Losses({self.q.name: self.q.total(losses)}, metrics, torch.stack(errors).abs().mean(0))

    def team_targets(self, team: Batch) -> list[Tensor]:
        """The target of each member of the ensemble."""
        reward, discount = self.by_team(team.reward).mean(1), self.by_team(team.discount)[:, 0]
        best = [future.mean() for future in self.best_futures(team)]
        return [reward + discount * self.team_value(member, team.next_observation, is_target=True) for member in best]

    def team_value(self, values: Tensor, observation: Observation, is_target: bool) -> Tensor:
        """The value of each team, from those of its agents' rows."""
        present = self.by_team(observation[TEAMMATES])[:, 0].bool()
        return self.mix(self.by_team(values) * present, observation, present, is_target)

    def mix(self, values: Tensor, observation: Observation, present: Tensor, is_target: bool) -> Tensor:
        """The sum. A subclass may mix the values [teams, agents] in another way."""
        return values.sum(1)

    def by_team(self, rows: Tensor) -> Tensor:
        """The agents' rows as [teams, agents, ...]."""
        return rows.unflatten(0, (-1, self.team_size))


class QMIXAgent(VDNAgent):
    """VDN with a learned, monotonic mixer in the place of the sum."""

    def __init__(self, params: QMIXAgentParameters, context: AgentContext) -> None:
        super().__init__(params, context, other_outputs={MIXER: _team_size(params, context)})
        self.mixer = self.claim(MixerHead, ensemble=False, example="MixerHeadParameters")
        self.target_mixer = self.target_of(self.mixer)
        if self.network_of(self.mixer) != MIXER or self.mixer.tower.state_size:
            raise self.mixer.params.error("", f"must be in a network called {MIXER!r}, which is not recurrent.")

    def inputs_of(self, network: str) -> dict[str, Leaf]:
        """The mixer's observation is the global state."""
        observations = self.context.observations
        return {OBSERVATION: observations[GLOBAL_STATE]} if network == MIXER else observations

    def mix(self, values: Tensor, observation: Observation, present: Tensor, is_target: bool) -> Tensor:
        """The mixer's value. The state is read from an agent that is in the game, since the others' rows are blank."""
        teams = torch.arange(len(values), device=values.device)
        state = self.by_team(observation[GLOBAL_STATE])[teams, present.int().argmax(1)]
        forward = Pass({OBSERVATION: state}, Mode.ACT if is_target else Mode.LEARN)
        weights: Any = forward(self.target_mixer if is_target else self.mixer)[0]
        return weights.mix(values)
