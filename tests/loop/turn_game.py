"""A collector for a scripted game of turns, which feeds one learning unit for each of its two players."""

import gymnasium
import numpy as np
import torch

import coach_lite as cl
from coach_lite.environments.base import Episode
from coach_lite.loop.actor import Outcome
from coach_lite.loop.collector import Collector
from coach_lite.loop.counters import count_experience
from coach_lite.loop.role import Role
from coach_lite.loop.settings import RunParameters
from coach_lite.spaces import Spaces, flatten_space

PLAYERS, LENGTHS, PRIZE = ("first", "second"), np.array([3, 4, 7]), 0.5
GAMES = len(LENGTHS)


class Seat:
    """The tensors through which one unit plays, and the steps that read them."""

    def __init__(self, unit):
        self.unit, self.actor = unit, unit.actor
        self.seen = {"observation": torch.zeros(GAMES, 1)}
        self.active, self.ended = (torch.zeros(GAMES, dtype=torch.bool) for _ in range(2))
        self.reward, self.action = torch.zeros(GAMES), torch.zeros(GAMES, unit.policy.spaces.actions.width)
        self.outcome = Outcome(
            self.reward, self.ended, torch.zeros_like(self.ended), self.seen, None, torch.ones(GAMES)
        )
        unit.collecting_steps.update(begin=self.begin, act=self.act, observe=self.observe)

    def begin(self):
        self.actor.begin(self.seen, self.active)

    def act(self):
        self.action.copy_(self.actor.act(self.active))

    def observe(self):
        self.actor.observe(self.outcome, self.active)

    def run(self, step, lanes, moves):
        self.active.numpy()[:] = lanes
        self.seen["observation"].numpy()[:, 0] = np.where(lanes, moves, np.nan)
        self.unit.run(step)


class TurnGame(Collector):
    """Game n lasts LENGTHS[n] moves, and the players see the number of moves so far.

    A move earns its action. Whoever moves last also wins the prize, and the other player loses it.
    """

    steps_at_once, description = GAMES, "games of turns"

    def __init__(self, params):
        super().__init__()
        actions = gymnasium.spaces.Box(-1, 1, (1,)) if params.continuous else gymnasium.spaces.Discrete(2)
        spaces = Spaces(
            flatten_space(gymnasium.spaces.Box(0, 9, (1,)), "observation"), flatten_space(actions, "action")
        )
        self.roles = {
            name: Role(agent, params.env_params, spaces, GAMES, lanes_sit_out=True)
            for name, agent in params.players.items()
        }
        self.moves = np.zeros(GAMES, np.int64)
        self.earned, self.totals = np.zeros((2, 2, GAMES))

    def connect(self, units):
        self.seats = {PLAYERS.index(name): Seat(unit) for name, unit in units.items()}

    def begin(self):
        pass

    def step(self, heating_up):
        for player, seat in self.seats.items():
            on_turn = self.moves % 2 == player
            seat.run("begin", self.moves == player, self.moves)
            seat.run("act", on_turn, self.moves)
            self.earned[player, on_turn] = seat.action.numpy()[on_turn, 0]
        self.moves += 1
        ended = self.moves == LENGTHS
        for player, seat in self.seats.items():
            self._pay(player, seat, ended)
        self.moves[ended] = 0
        return [Episode(game, 0.0, int(LENGTHS[game]), {}) for game in np.flatnonzero(ended).tolist()]

    def _pay(self, player, seat, ended):
        """A transition runs from one of the player's turns to its next, or to the end of the game."""
        is_next = self.moves % 2 == player
        arrived, lanes = (self.moves > player) & (is_next | ended), np.flatnonzero(ended).tolist()
        reward = self.earned[player] + ended * np.where(is_next, -PRIZE, PRIZE)
        seat.reward.numpy()[:], seat.ended.numpy()[:] = np.where(arrived, reward, np.nan), ended
        seat.outcome.duration.numpy()[:] = 1 + is_next
        seat.run("observe", arrived, self.moves)
        seat.unit.end_episodes(lanes)
        self.totals[player] += reward * arrived
        episodes = [Episode(game, self.totals[player, game], int(LENGTHS[game]), {}) for game in lanes]
        count_experience(seat.unit.counters, seat.unit.averages, int(arrived.sum()), episodes)
        self.totals[player, ended] = 0

    def state(self):
        return {"moves": self.moves, "earned": self.earned, "totals": self.totals}

    def restore(self, state):
        for name, array in self.state().items():
            array[:] = state[name]
        return []


class TurnGameParameters(RunParameters):
    players: dict[str, cl.AgentParameters]
    continuous: bool = False

    def collector(self, seed):
        return TurnGame(self)


def game_of(steps, continuous=False, **players):
    schedule = cl.ScheduleParameters(improve_steps=cl.EnvironmentSteps(steps))
    environment = cl.GymVectorEnvironment(level="CartPole-v1")  # never built
    return TurnGameParameters(players=players, continuous=continuous, env_params=environment, schedule_params=schedule)
