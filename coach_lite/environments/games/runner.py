"""Plays one copy's games one after another, and remembers enough to replay the running one."""

import zlib
from dataclasses import dataclass
from statistics import fmean
from typing import Any, NamedTuple

from ...errors import InputError, RunError
from ..calls import Outcome, make_call
from ..capabilities import describe, failure, missing_method, read_metrics
from ..global_generators import Occasion, OwnStreams
from ..returns import read_info
from ..saved_games import SavedGame
from .global_state import GlobalState
from .groups import Group, GroupBuffers
from .recipe import GameRecipe
from .roster import Roster
from .rules import ParallelRules, TurnRules
from .seat import Seat

_MOST_REPLAYED_STEPS = 100_000


@dataclass(frozen=True)
class GamePlan:
    """All that a process needs to make and step its share of the copies."""

    recipe: GameRecipe
    roster: Roster
    groups: list[Group]
    state: GlobalState | None
    max_steps: int | None
    logged_info: list[str]
    seeds: list[int]
    """For each copy, the seed of what its constructor and its called methods draw from global generators."""
    generators: list[str]
    """The global generators in which each copy needs streams of its own."""


class GameResult(NamedTuple):
    """A finished game. `returns` and `turns` have an entry for each agent that took part."""

    env: int
    length: int
    returns: dict[str, float]
    turns: dict[str, int]
    metrics: dict[str, float]
    was_cut: bool
    """Whether the plan's `max_steps` ended it."""


class GameRunner:
    """Each game has a seed of its own, so its actions are all that a replay needs."""

    def __init__(self, plan: GamePlan, buffers: list[GroupBuffers], index: int, env: Any) -> None:
        self.plan, self.index, self.env = plan, index, env
        self.seats = [
            Seat(plan.roster.members[name], group, index * group.size + place)
            for group in buffers
            for place, name in enumerate(group.group.agents)
        ]
        self._rules = (TurnRules if plan.roster.takes_turns else ParallelRules)(env, self.seats, plan.state)
        self._streams, self._call_streams = OwnStreams(plan.generators), OwnStreams(plan.generators)
        self.seed = self.games = self.length = self._calls_made = 0
        self._actions = bytearray()

    def start(self, seed: int, games: int = 0) -> None:
        """Begin the game that follows this many others under this seed."""
        self.seed, self.games, self.length = seed, games, 0
        self._actions.clear()
        for seat in self.seats:
            seat.begin_game()
        own_seed = hash((seed, games)) % 2**31 if games else seed  # integers have one hash in every process
        try:
            with self._streams.seeded(own_seed, Occasion.RESET):
                self._rules.reset(own_seed)
            if not self._rules.on_turn:
                raise InputError("no agent is to act. Fill `agents` in `reset`, with agents that have not ended.")
        except (Exception, SystemExit) as error:
            raise failure(self.index, 0, error) from error

    def step(self) -> GameResult | None:
        """Take the actions in the buffers. A game that ends is returned, and the next one begins at once."""
        self.length += 1
        if self.length <= _MOST_REPLAYED_STEPS:
            for seat in self._rules.on_turn:
                self._actions += seat.action_bytes
        try:
            was_cut = self._streams.step(self._rules, self.length == self.plan.max_steps)
            result = None if self._rules.on_turn else self._result(was_cut)
        except (Exception, SystemExit) as error:
            raise failure(self.index, self.length, error) from error
        if result:
            self.start(self.seed, self.games + 1)
        return result

    def _result(self, was_cut: bool) -> GameResult:
        seats = [seat for seat in self.seats if seat.has_joined]
        infos = [read_info(seat.last_info) for seat in seats]
        logged = self.plan.logged_info
        read_metrics({key: value for info in infos for key, value in info.items()}, logged)  # warns of a missing key
        found = [read_metrics(info, [key for key in logged if key in info]) for info in infos if info]
        metrics = {key: fmean(row[key] for row in found if key in row) for each in found for key in each}
        returns, turns = {seat.name: seat.total_reward for seat in seats}, {seat.name: seat.turns for seat in seats}
        return GameResult(self.index, self.length, returns, turns, metrics, was_cut)

    def call(self, call: str) -> Outcome:
        """Make an encoded call of a method."""
        self._calls_made += 1
        try:
            with self._call_streams.seeded(self.plan.seeds[self.index], Occasion.CALL, self._calls_made):
                return Outcome(make_call(call, self.find_method))
        except (Exception, SystemExit) as error:
            return Outcome(problem=describe(error))

    def find_method(self, name: str) -> Any:
        """A method of the environment, or of what its wrappers wrap."""
        owners = [self.env, self.env.unwrapped]
        for owner in owners:
            if callable(method := getattr(owner, name, None)):
                return method
        raise missing_method(name, owners)

    def save(self) -> SavedGame:
        """The running game: how it began and where it stands, and its actions."""
        record = {"seed": self.seed, "games": self.games, "length": self.length, "position": self._position()}
        return record, bytes(self._actions)

    def replay(self, record: dict[str, Any], actions: bytes) -> bool:
        """Play a saved game again, and say whether that has led to where it stood."""
        try:
            self.start(record["seed"], record["games"])
            used = 0
            for _ in range(record["length"]):
                for seat in self._rules.on_turn:
                    start, used = used, used + seat.action_bytes.nbytes
                    if used > len(actions):
                        return False
                    seat.action_bytes[:] = actions[start:used]
                if self.step():
                    return False
        except RunError:  # on another course, the saved actions may be illegal
            return False
        return self._position() == record["position"]

    @property
    def on_turn(self) -> list[Seat]:
        """The seats that act next."""
        return self._rules.on_turn

    def _position(self) -> int:
        """A checksum of all that the agents have earned, and of what they are about to act on."""
        seen = [[row.tobytes() for row in seat.seen()] for seat in self.on_turn]
        return zlib.crc32(repr([seen, [(seat.total_reward, seat.turns) for seat in self.seats]]).encode())
