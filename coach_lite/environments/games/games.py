"""Several copies of a PettingZoo environment, stepped together in this process and in workers."""

import json
from collections.abc import Sequence
from contextlib import AbstractContextManager, ExitStack, closing
from functools import partial
from typing import Any

import numpy as np

from ...errors import InputError
from ...spaces import GLOBAL_STATE
from ..base import draw_seeds
from ..calls import CallLog, encode_call, results_of, saved_calls
from ..given_objects import label
from ..global_generators import Occasion, OwnStreams, generators_in_use
from ..levels import blaming
from ..parallel.shared_variables import SharedVariableGuard
from ..parallel.worker_count import divide, median_step_seconds
from ..parallel.worker_group import WorkerGroup
from ..parallel.worker_start import check_worker_count, start_workers
from ..saved_games import pack_games, unpack_games
from .global_state import GlobalState, find_global_state
from .groups import Group, GroupBuffers, allocate
from .recipe import recipe_of
from .roster import read_roster
from .runner import GamePlan, GameResult
from .settings import PettingZooEnvironment
from .shard import GameShard, make_copy, survey_of


class Games(ExitStack):
    """Building it only reads the `roster`. `open` then makes the copies, for the groups that the caller has formed."""

    def __init__(
        self,
        params: PettingZooEnvironment,
        seed: np.random.SeedSequence,
        num_envs: int | None = None,
        render_mode: str | None = None,
        reads_state: bool = False,
    ) -> None:
        super().__init__()
        check_worker_count(params)
        self.params, self.num_envs, self._seed = params, num_envs or params.num_envs, seed
        self._recipe, self._seeded_resets, self._calls = recipe_of(params, render_mode), 0, CallLog()
        self._is_mid_step = False
        first_seed = self._seeds()[0]
        with blaming(params, "level", params.level), closing(make_copy(self._recipe, 0, first_seed)) as env:
            with OwnStreams().seeded(first_seed, Occasion.RESET):
                self.roster = read_roster(env, params, first_seed)
                self.global_state: GlobalState | None = None
                if reads_state:
                    self.global_state = find_global_state(env, self.roster, params.use_state_method)
            self._survey = survey_of(env, self._recipe)

    def open(self, groups: Sequence[Group], max_steps: int | None = None) -> None:
        """Make the copies. `groups` must hold each agent once. `max_steps` may shorten the settings' own limit."""
        params = self.params
        state = self.global_state if any(GLOBAL_STATE in group.spaces.observations for group in groups) else None
        limit = min(filter(None, [max_steps, params.max_episode_steps]), default=None)
        generators = generators_in_use(self._survey)
        plan = GamePlan(
            self._recipe, self.roster, list(groups), state, limit, params.logged_info, self._seeds(), generators
        )
        self._workers = WorkerGroup()
        self.callback(self._workers.close)
        allocating, time_a_step = partial(allocate, plan.groups, self.num_envs), partial(_step_seconds, plan)
        shared, note = start_workers(self._workers, params, plan, allocating, self.num_envs, self._survey, time_a_step)
        self.buffers: list[GroupBuffers] = shared or allocate(groups, self.num_envs)
        self._guard = SharedVariableGuard(self._survey, self._workers)
        with blaming(params, "level", params.level):
            self._shard = GameShard(plan, self.buffers, divide(self.num_envs, len(self._workers.workers) + 1)[0])
        self.callback(self._shard.close)
        if len({id(runner.env.unwrapped) for runner in self._shard.runners}) < len(self._shard.runners):
            raise params.error("level", "gives the same environment each time. Make a new one in each call.")
        self.description = f"{self.num_envs} x {label(params.level)}, stepped in this process{note}"

    def _seeds(self) -> list[int]:
        return draw_seeds(self._seed, self._seeded_resets, self.num_envs)

    def reset(self, seeds: list[int] | None = None) -> None:
        """Start a game in every copy. Without `seeds`, they are drawn from the run's."""
        seeds = self._seeds() if seeds is None else seeds
        self._seeded_resets += 1
        self._workers.everywhere(self._shard, "start", seeds)

    def step(self) -> list[GameResult]:
        """Take the actions of the acting lanes, and return the games that ended. They restart at once."""
        self._is_mid_step = True
        results = self._workers.everywhere(self._shard, "step")
        self._is_mid_step = False
        return results

    def render(self) -> Any:
        """The frame of copy 0."""
        return self._shard.runners[0].env.render()

    def call(self, method: str, /, *arguments: Any, **keywords: Any) -> list[Any]:
        """Call a method of every copy. `state` holds the calls and `restore` repeats them."""
        call = encode_call(method, arguments, keywords)
        self._shard.runners[0].find_method(method)
        self._guard.refuse_changes()
        self._calls.add(call)
        outcomes = self._workers.everywhere(self._shard, "call", call)
        self._guard.accept_changes()
        return results_of(method, outcomes)

    def guarding_shared_variables(self) -> AbstractContextManager[None]:
        """A block for the user's callbacks, which refuses a change that would reach only some of the copies."""
        return self._guard.guarding()

    def state(self) -> dict[str, np.ndarray]:
        """All that `restore` needs. After a step that failed in some copy, every game has to start afresh."""
        games = [] if self._is_mid_step else self._workers.everywhere(self._shard, "save")
        records, actions = pack_games(games, np.uint8)
        saved = {"agents": list(self.roster.members), "seeded_resets": self._seeded_resets, "games": records}
        return {
            "games": np.frombuffer(json.dumps(saved).encode(), np.uint8).copy(),
            "actions": actions,
            **self._calls.state(),
        }

    def check_same(self, state: dict[str, np.ndarray]) -> None:
        """Refuse the state of an environment with other agents."""
        before, now = json.loads(state["games"].tobytes())["agents"], list(self.roster.members)
        if before != now:
            raise InputError(f"the checkpoint was saved with the agents {before}, but the environment has {now}.")

    def restore(self, state: dict[str, np.ndarray]) -> list[int]:
        """Go on from `state`. Returns the copies whose games had to start afresh."""
        saved, calls = json.loads(state["games"].tobytes()), saved_calls(state)
        self._seeded_resets, self._calls = saved["seeded_resets"], CallLog(calls)
        games = unpack_games(saved["games"], state["actions"])
        restarted = self._workers.everywhere(self._shard, "resume", games, calls, self._seeds())
        self._seeded_resets += bool(restarted)
        return restarted


def _step_seconds(plan: GamePlan) -> float:
    """On a spare copy, so that the run's own are untouched."""
    buffers = allocate(plan.groups, 1)
    with closing(GameShard(plan, buffers, range(1))) as shard:
        shard.start([0])
        return median_step_seconds(shard.step, [(group.group.spaces, group.step) for group in buffers])
