"""Feeds a learning unit for each group of agents that share a policy."""

from collections.abc import Mapping, Sequence
from contextlib import AbstractContextManager, ExitStack
from typing import TYPE_CHECKING, Any

import numpy as np
import torch

from ..acting.policy import Policy
from ..environments.base import Episode
from ..environments.games.games import Games
from ..environments.games.runner import GameResult
from ..errors import InputError
from ..loop.collector import Collector
from ..loop.online_collector import check_acts_for_itself, check_acts_without_privileged, has_critic
from ..loop.role import Role
from ..loop.unit import LearningUnit
from ..random_streams import Stream, stream
from ..spaces import GLOBAL_STATE, covers
from .learning_players import LearningPlayer, LockstepPlayer, TeamPlayer
from .lineup import form_lineup, listed
from .players import FINGERPRINTS, Player, Table, changed_players, fingerprints_of
from .self_play import SelfPlay, mean_return

if TYPE_CHECKING:
    from .settings import MultiAgentParameters


class GameCollector(Collector):
    """A step is one step of each copy: a move of all agents in a parallel game, and one turn in a turn-based one."""

    def __init__(self, params: "MultiAgentParameters", seed: int, in_lockstep: bool = False) -> None:
        super().__init__()
        self._params, self._seed, self._in_lockstep = params, seed, in_lockstep
        with ExitStack() as on_failure:
            on_failure.callback(self.close)
            games = params.env_params.build(stream(seed, Stream.ENVIRONMENTS), reads_state=params.reads_global_state())
            self.games: Games = self.enter_context(games)
            self._lineup = form_lineup(params, games)
            self._check_lineup()
            games.open(self._lineup.groups)
            on_failure.pop_all()
        self.description, self.steps_at_once = games.description, games.num_envs
        self.roles = {
            group.name: Role(
                agent, params.env_params, group.spaces, games.num_envs * len(group.agents), not in_lockstep
            )
            for group, agent in self._lineup.learning_groups()
        }

    def _check_lineup(self) -> None:
        params, lineup, members = self._params, self._lineup, self.games.roster.members
        if params.self_play and len(lineup.teams) < 2:
            raise params.error("self_play", f"needs two teams that learn, but has only {listed(lineup.teams[0])}.")
        if not any(len(group.agents) > 1 for group in lineup.groups):
            params.refuse_changed("agent_ids", because="no agents share a policy")
        for name in params.env_params.privileged_observations or ():
            if not any(covers(name, key) for member in members.values() for key in member.spaces.observations):
                raise params.env_params.error("privileged_observations", f"no agent observes {name!r}.")
        for group, agent in lineup.learning_groups():
            if agent.learns_as_team and self.games.roster.takes_turns:
                fix = "Use the environment's parallel form, or an agent that mixes no values."
                raise agent.error("", f"mixes the values of agents that act at once, but here they take turns. {fix}")
            is_split = not any(set(group.agents) <= set(team) for team in lineup.teams)
            if agent.learns_as_team and params.self_play and is_split:
                fix = "Give each side a key of its own in agents_params."
                raise agent.error("", f"mixes the values of agents that self-play sets against each other. {fix}")

    def fallback(self) -> Collector | None:
        """Some memories need every lane to take every step, as the lanes of many parallel games do."""
        mixes = any(agent.learns_as_team for agent in self._lineup.learners.values())
        if self._in_lockstep or self.games.roster.takes_turns or self._params.self_play or mixes:
            return None
        return GameCollector(self._params, self._seed, in_lockstep=True)

    def check_policy(self, policy: Policy) -> None:
        """Refuse an agent that needs more than its observations and rewards."""
        check_acts_for_itself(policy)
        params = policy.agent.params
        if params.dataset():
            raise params.error("memory", "logged episodes cannot be loaded in a run with several agents. Set None.")
        if keys := params.info_keys():
            raise params.error("", f"learns from info[{keys[0]!r}], which is not read in a run with several agents.")

    def connect(self, units: Mapping[str, LearningUnit]) -> None:
        """Give each agent a player. The players that do not learn are compiled with the first unit."""
        self._check_critics(list(units.values()))
        first = self._first_unit = next(iter(units.values()))
        self._learners: list[LearningPlayer] = []
        self._others: list[Player] = []
        self._unlearning_tables: list[Table] = []
        for buffers in self.games.buffers:
            table, agent = Table(buffers, first.device), buffers.group.agents[0]
            if fixed := self._lineup.fixed.get(agent):
                self._others.append(fixed.player_for(table, self.games.roster.members[agent]))
                self._others[-1].held[:] = True
                self._unlearning_tables.append(table)
            else:
                unit = units[buffers.group.name]
                plain = LockstepPlayer if self._in_lockstep else LearningPlayer
                self._learners.append((TeamPlayer if unit.agent.params.learns_as_team else plain)(table, unit))
            for observation in (buffers.step.observation, buffers.step.next_observation):
                buffers.blank(observation, slice(None))  # what the steps are rehearsed on
            table.staging.receive()
        self._self_play: SelfPlay | None = None
        if settings := self._params.self_play:
            self._self_play = SelfPlay(settings, self._lineup.teams, self._learners, self._params.env_params)
            self._others += self._self_play.players
        for number, player in enumerate(self._others):
            player.add_steps(first.collecting_steps, f"act of fixed policy {number + 1}")

    def _check_critics(self, units: list[LearningUnit]) -> None:
        params = self._params
        if not any(has_critic(unit.agent) for unit in units):
            params.refuse_changed("central_critic", because="no agent has a critic")
            params.env_params.refuse_changed("privileged_observations", because="no agent has a critic")
        for unit in units:
            hidden = unit.policy.spaces.privileged
            if params.central_critic and GLOBAL_STATE in hidden:
                check_acts_without_privileged(unit, params, "central_critic")
            elif hidden:
                check_acts_without_privileged(unit, params.env_params, "privileged_observations")

    def begin(self) -> None:
        """Start the first games."""
        self.games.reset()
        if self._self_play:
            self._self_play.begin()
        self._begin_games(list(range(self.games.num_envs)), is_cut=False)

    def _begin_games(self, copies: list[int], is_cut: bool) -> None:
        for learner in self._learners if copies else ():
            learner.begin(copies, is_cut)
        for player in (*self._learners, *self._others):
            player.table.staging.receive()

    def step(self, heating_up: bool) -> Sequence[Episode]:
        """Let every player act, step the games, and let the learners observe."""
        for learner in self._learners:
            learner.heating_up = heating_up
            learner.act()
        for player in self._others:
            player.act()
        try:
            results = self.games.step()
        except BaseException:
            self.environment_failed = True
            raise
        episodes = list(map(self._episode, results))
        if results and self._self_play:
            steps = 0 if heating_up else self._first_unit.run_counters.steps
            self._self_play.seat_anew([result.env for result in results], steps)
        for learner in self._learners:
            learner.observe(results)
        for table in self._unlearning_tables:
            table.staging.receive()
        return episodes

    def _episode(self, result: GameResult) -> Episode:
        """A game's score is the mean return of the agents that have learned from it."""
        agents = [agent for learner in self._learners for agent in learner.agents_in(result)]
        metrics = result.metrics | (self._self_play.rate(result) if self._self_play else {})
        return Episode(result.env, mean_return(result.returns, agents), result.length, metrics)

    def state(self) -> dict[str, np.ndarray]:
        """The running games, what the fixed policies remember of them, and the pool."""
        pool = self._self_play.state() if self._self_play else {}
        return {
            **self.games.state(),
            **{name: tensor.numpy(force=True) for name, tensor in self._memories().items()},
            **{f"self_play/{name}": array for name, array in pool.items()},
            FINGERPRINTS: fingerprints_of(self._others),
        }

    def _memories(self) -> dict[str, torch.Tensor]:
        players = enumerate(self._others)
        return {f"players/{number}/{name}": rows for number, each in players for name, rows in each.tensors().items()}

    def check_same(self, state: dict[str, np.ndarray]) -> None:
        """Refuse other agents, and a fixed policy whose run has been trained further."""
        self.games.check_same(state)
        if changed := changed_players(self._others, state[FINGERPRINTS]):
            raise InputError(
                f"the saved policy that plays the agent {changed[0]!r} has other weights than when this run stopped."
                " Put the earlier checkpoint back, or begin a new run from these weights with --from."
            )

    def restore(self, state: dict[str, np.ndarray]) -> list[int]:
        """Replay the running games, and cut off the episodes of those that cannot be."""
        for name, tensor in self._memories().items():
            tensor.copy_(torch.from_numpy(state[name]))
        if self._self_play:
            own = {name.removeprefix("self_play/"): state[name] for name in state if name.startswith("self_play/")}
            self._self_play.restore(own)
        restarted = self.games.restore(state)
        self._begin_games(restarted, is_cut=True)
        return restarted

    def call_environments(self, method: str, /, *arguments: Any, **keywords: Any) -> list[Any]:
        """Call a method of every copy, in whichever process it is."""
        return self.games.call(method, *arguments, **keywords)

    def guarding_shared_variables(self) -> AbstractContextManager[None]:
        """The games' own guard."""
        return self.games.guarding_shared_variables()
