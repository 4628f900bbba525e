"""Self-play: one team of each game learns, against frozen copies of the policies as they were earlier."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from statistics import fmean

import numpy as np
import torch
from torch import Tensor

from ..acting.policy import Policy
from ..environments.base import EnvironmentParameters
from ..environments.games.runner import GameResult
from ..parameters import Count, Fraction, Parameters
from ..random_streams import drawing_spare_weights
from .fixed_policies import FixedPolicy, RandomPolicyParameters
from .learning_players import LearningPlayer
from .players import Player, PolicyPlayer

_FIRST_RATING, _RATING_STEP = 1200.0, 8.0
_ITSELF = -1


class SelfPlayParameters(Parameters):
    """Which earlier copies of the policies are kept, and how often they are played."""

    steps_between_copies: Count = 20_000
    """The environment steps after which another frozen copy joins the pool."""
    pool_size: Count = 10
    """How many copies are kept. The oldest makes room."""
    latest_share: Fraction = 0.5
    """The share of games in which the present policies take every seat, and learn from all of them."""
    evaluation_opponent: FixedPolicy = RandomPolicyParameters()
    """What the run is scored against, in each seat in turn."""


def outcome(returns: Mapping[str, float], ours: Sequence[str], theirs: Sequence[str]) -> dict[str, float]:
    """Whether our agents have won, drawn or lost, by the mean return of those on each side that took part."""
    own, other = (mean_return(returns, side) for side in (ours, theirs))
    return {"wins": float(own > other), "draws": float(own == other), "losses": float(own < other)}


def mean_return(returns: Mapping[str, float], agents: Sequence[str]) -> float:
    """The score of these agents in a game. It is 0 if none of them took part."""
    return fmean([returns[agent] for agent in agents if agent in returns] or [0.0])


def rating_after(rating: float, opponent: float, points: float) -> float:
    """Elo's update, for 1 point after a win and half a point after a draw."""
    expected = 1 / (1 + 10 ** ((opponent - rating) / 400))
    return rating + _RATING_STEP * (points - expected)


@dataclass(eq=False)
class FrozenCopy:
    """The policies at one time. It keeps the rating that they had then, so that later ratings have a fixed scale."""

    tensors: list[Tensor]
    rating: float


def _acting_tensors(policies: Sequence[Policy]) -> list[Tensor]:
    """Weights, statistics and the values of schedules."""
    return [
        tensor
        for policy in policies
        for named in (policy.named_parameters, policy.named_buffers)
        for name, tensor in named(remove_duplicate=False)
        if not name.startswith("agent.targets.")
    ]


class Opponent:
    """A player beside each learner, which all take their weights from one frozen copy."""

    def __init__(self, learners: Sequence[LearningPlayer], env_params: EnvironmentParameters) -> None:
        twins = [_twin(learner.unit.policy, env_params) for learner in learners]
        pairs = zip(learners, twins, strict=True)
        self.players = [PolicyPlayer(learner.table, twin, twin.sample) for learner, twin in pairs]
        self._tensors = _acting_tensors(twins)
        self.copy = FrozenCopy([], _FIRST_RATING)

    @torch.no_grad()
    def become(self, copy: FrozenCopy) -> None:
        """Play as this copy from now on."""
        if copy is not self.copy:
            self.copy = copy
            for own, frozen in zip(self._tensors, copy.tensors, strict=True):
                own.copy_(frozen)


class SelfPlay:
    """Seats each game. One opponent takes new games while the other finishes its own, and is then drawn anew."""

    def __init__(
        self,
        params: SelfPlayParameters,
        teams: list[list[str]],
        learners: Sequence[LearningPlayer],
        env_params: EnvironmentParameters,
    ) -> None:
        self._params, self._teams, self._learners = params, teams, learners
        self._opponents = [Opponent(learners, env_params) for _ in range(2)]
        self.players: list[Player] = [player for opponent in self._opponents for player in opponent.players]
        self._seats = [np.array([np.isin(each.table.group.agents, team) for team in teams]) for each in learners]
        """For each learner, [teams, agents of its group]: the lanes of each team."""
        copies = len(learners[0].held)
        self._team_in, self._opponent_in = np.zeros(copies, np.int64), np.full(copies, _ITSELF)
        self._pool: list[FrozenCopy] = []
        self._rating, self._newest, self._copies_made = _FIRST_RATING, 0, 0

    def begin(self) -> None:
        """Freeze the untrained policies, and seat the first games."""
        self.seat_anew(list(range(len(self._team_in))), steps=0)
        for opponent in self._opponents:
            opponent.become(self._pool[0])

    def rate(self, result: GameResult) -> dict[str, float]:
        """The metrics of a finished game. One against a frozen copy moves the rating."""
        if (opponent := self._opponent_in[result.env]) == _ITSELF:
            return {}
        ours = self._teams[self._team_in[result.env]]
        theirs = [agent for team in self._teams if team is not ours for agent in team]
        shares = outcome(result.returns, ours, theirs)
        points = shares["wins"] + shares["draws"] / 2
        self._rating = rating_after(self._rating, self._opponents[opponent].copy.rating, points)
        return shares | {"rating": self._rating}

    def seat_anew(self, copies: list[int], steps: int) -> None:
        """Draw the seats and the opponent of the games that begin in these copies, after so many steps of training."""
        if steps // self._params.steps_between_copies >= self._copies_made:
            self._pool = [*self._pool, self._present_copy(self._rating)][-self._params.pool_size :]
            self._copies_made = steps // self._params.steps_between_copies + 1
        self._opponent_in[copies] = _ITSELF
        if (idle := 1 - self._newest) not in self._opponent_in:
            self._opponents[idle].become(self._pool[np.random.randint(len(self._pool))])
            self._newest = idle
        plays_itself = np.random.random(len(copies)) < self._params.latest_share
        self._opponent_in[copies] = np.where(plays_itself, _ITSELF, self._newest)
        self._team_in[copies] = np.random.randint(len(self._teams), size=len(copies))
        self._hand_out_lanes()

    def _hand_out_lanes(self) -> None:
        opponent_in = self._opponent_in[:, None]
        for place, (learner, seats) in enumerate(zip(self._learners, self._seats, strict=True)):
            learner.held[:] = seats[self._team_in] | (opponent_in == _ITSELF)
            for number, opponent in enumerate(self._opponents):
                opponent.players[place].held[:] = ~learner.held & (opponent_in == number)

    def state(self) -> dict[str, np.ndarray]:
        """The pool, the opponents, which may have left it since, and the seats of the running games."""
        copies = [*self._pool, *(opponent.copy for opponent in self._opponents)]
        return {
            "team_in": self._team_in,
            "opponent_in": self._opponent_in,
            "counts": np.array([self._newest, self._copies_made]),
            "ratings": np.array([*(copy.rating for copy in copies), self._rating]),
            **{name: content.numpy(force=True) for name, content in _bytes_of(copies)},
        }

    def restore(self, state: Mapping[str, np.ndarray]) -> None:
        """Go on from `state`."""
        self._team_in[:], self._opponent_in[:] = state["team_in"], state["opponent_in"]
        *ratings, self._rating = state["ratings"].tolist()
        self._newest, self._copies_made = state["counts"].tolist()
        copies = [self._present_copy(rating) for rating in ratings]
        for name, content in _bytes_of(copies):
            content.copy_(torch.from_numpy(state[name]))
        self._pool = copies[: -len(self._opponents)]
        for opponent, copy in zip(self._opponents, copies[len(self._pool) :], strict=True):
            opponent.become(copy)
        self._hand_out_lanes()

    def _present_copy(self, rating: float) -> FrozenCopy:
        tensors = _acting_tensors([learner.unit.policy for learner in self._learners])
        return FrozenCopy([tensor.detach().clone(memory_format=torch.contiguous_format) for tensor in tensors], rating)


def _twin(policy: Policy, env_params: EnvironmentParameters) -> Policy:
    with drawing_spare_weights():
        twin = Policy(policy.agent.params, env_params, policy.spaces, policy.agent.context.num_envs)
    return twin.to(policy.device).requires_grad_(False)


def _bytes_of(copies: Sequence[FrozenCopy]) -> Iterator[tuple[str, Tensor]]:
    """Views of the tensors as bytes, since NumPy lacks some of their dtypes."""
    for number, copy in enumerate(copies):
        for place, tensor in enumerate(copy.tensors):
            yield f"copies/{number}/{place}", tensor.view(-1).view(torch.uint8)
