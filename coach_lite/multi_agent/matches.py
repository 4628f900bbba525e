"""Scores a run's policies in games of their own, together or against an opponent."""

from collections.abc import Callable, Mapping
from contextlib import ExitStack
from functools import partial

import numpy as np
import torch

from ..acting.evaluation import Evaluation
from ..acting.policy import Policy
from ..environments.base import Episode
from ..environments.fit import check_same_spaces
from ..environments.games.games import Games
from ..environments.games.groups import Group
from ..environments.games.runner import GameResult
from ..errors import InputError
from ..random_streams import apart
from ..spaces import AGENT_ID
from ..units import EnvironmentEpisodes, EnvironmentSteps
from .fixed_policies import FixedPolicyParameters
from .lineup import form_lineup, listed
from .players import Player, PolicyPlayer, Table
from .self_play import mean_return, outcome
from .settings import MultiAgentParameters


class Matches(ExitStack):
    """With an opponent, the run's policies take each team in turn, and the opponent takes the other teams."""

    def __init__(
        self,
        params: MultiAgentParameters,
        policies: Mapping[str, Policy],
        games: Games,
        opponent: FixedPolicyParameters | None,
        deterministic: bool = False,
    ) -> None:
        """It opens `games`, and closes them. `policies` are by the name of their unit."""
        super().__init__()
        self.games, self._device = self.enter_context(games), next(iter(policies.values())).device
        self._lineup = lineup = form_lineup(params, games)
        if opponent and len(lineup.teams) < 2:
            raise InputError(
                f"an opponent needs a team to play, but only {listed(lineup.teams[0])} learned in this run. To replace"
                " a fixed policy, set its entry of agents_params."
            )
        self._cap = params.schedule_params.max_evaluation_episode_steps
        self._sides = lineup.teams if opponent else [[agent for team in lineup.teams for agent in team]]
        self._tables: list[Table] = []
        self.fixed_players: list[Player] = []
        self._ours: list[Player] = []
        self._theirs: dict[str, Player] = {}
        with ExitStack() as on_failure:
            on_failure.callback(self.close)
            games.open(lineup.groups, self._cap)
            for buffers in games.buffers:
                self._seat(Table(buffers, self._device), policies, opponent, deterministic)
            on_failure.pop_all()

    def _seat(
        self, table: Table, policies: Mapping[str, Policy], opponent: FixedPolicyParameters | None, deterministic: bool
    ) -> None:
        self._tables.append(table)
        group, members = table.group, self.games.roster.members
        if fixed := self._lineup.fixed.get(group.agents[0]):
            self.fixed_players.append(fixed.player_for(table, members[group.agents[0]]))
            self.fixed_players[-1].held[:] = True
            return
        policy = _policy_for(group, policies)
        self._ours.append(PolicyPlayer(table, policy, partial(policy, deterministic=deterministic)))
        if opponent:
            for agent in group.agents:
                self._theirs[agent] = opponent.opponent_for(table, members[agent], deterministic)

    @torch.no_grad()
    def play(
        self,
        length: EnvironmentEpisodes | EnvironmentSteps,
        sequence: np.random.SeedSequence,
        after_step: Callable[[], None] | None = None,
    ) -> Evaluation:
        """Plays in rounds of one game for each copy, since the first games to finish are the short ones."""
        generator, count = np.random.default_rng(sequence), self.games.num_envs
        evaluation, left = Evaluation([], 0), length.num_steps
        is_by_episodes = isinstance(length, EnvironmentEpisodes)
        if is_by_episodes:  # each team is taken equally often
            left += -left % len(self._sides)
        with apart(sequence, self._device):
            while left > 0:
                played = len(evaluation.episodes)
                sides = [self._sides[(played + copy) % len(self._sides)] for copy in range(count)]
                self._hand_out_lanes(sides)
                self.games.reset(generator.integers(2**31, size=count).tolist())
                results = self._first_games(min(left, count), after_step)
                evaluation.episodes += [self._episode(result, sides[result.env]) for result in results]
                evaluation.capped += sum(result.was_cut and result.length == self._cap for result in results)
                left -= len(results) if is_by_episodes else sum(result.length for result in results)
        return evaluation

    def _hand_out_lanes(self, sides: list[list[str]]) -> None:
        for player in self._ours:
            player.held[:] = [np.isin(player.table.group.agents, side) for side in sides]
        for agent, player in self._theirs.items():
            player.held[:, player.table.group.agents.index(agent)] = [agent not in side for side in sides]

    def _first_games(self, wanted: int, after_step: Callable[[], None] | None) -> list[GameResult]:
        ended: dict[int, GameResult] = {}
        while len(ended) < wanted:
            for table in self._tables:
                table.staging.receive()
            for player in (*self._ours, *self._theirs.values(), *self.fixed_players):
                player.act()
            ended = {result.env: result for result in self.games.step() if result.env < wanted} | ended
            if after_step:
                after_step()
        return [ended[copy] for copy in range(wanted)]

    def _episode(self, result: GameResult, side: list[str]) -> Episode:
        metrics = dict(result.metrics)
        if self._theirs:
            metrics |= outcome(result.returns, side, [agent for agent in self._theirs if agent not in side])
        if len(self._ours) > 1:
            for group in (player.table.group for player in self._ours):
                if agents := [agent for agent in group.agents if agent in side and agent in result.returns]:
                    metrics[f"{group.name}/return"] = mean_return(result.returns, agents)
        return Episode(result.env, mean_return(result.returns, side), result.length, metrics)


def _policy_for(group: Group, policies: Mapping[str, Policy]) -> Policy:
    """Agents that the run has not met can only take a shared policy that does not tell its agents apart."""
    policy = policies.get(group.name)
    has_ids = AGENT_ID in group.spaces.observations or (policy and AGENT_ID in policy.spaces.observations)
    if policy is None or (has_ids and policy.spaces.agents != group.agents):
        trained = [agent for each in policies.values() for agent in each.spaces.agents]
        raise InputError(
            f"the environment has the agents {listed(group.agents)}, but the run was trained with {listed(trained)}."
            " Only a shared policy that was trained with agent_ids=False can play other agents."
        )
    check_same_spaces(policy.spaces, group.spaces, f"the agent {group.agents[0]!r}")
    return policy
