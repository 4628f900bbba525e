"""The environments in which a run is scored: copies of their own, or those that it trains in."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager

import numpy as np

from ..acting.device_play import DevicePlay
from ..acting.evaluation import Evaluation, evaluate
from ..environments.base import Environments
from ..environments.fit import check_same_spaces
from ..environments.levels import indexed_from
from ..environments.step_info import reading_info
from ..errors import InputError, RunError, SettingError
from ..loop.lending_collector import LendingCollector
from ..loop.trainer import Trainer
from ..random_streams import Stream, apart, stream
from ..references import blaming_users_code
from ..units import EnvironmentEpisodes, EnvironmentSteps
from .arena import Arena
from .compiled_evaluation import compiled_play, is_worth_compiling

_SHARING = "To be scored in the training environments, leave out evaluation_env_params and num_evaluation_envs."


class EvaluationEnvironments(Arena):
    """Any copies that could conflict with those of training are opened at once, so that a conflict shows now."""

    def __init__(self, trainer: Trainer, say: Callable[[str], None]) -> None:
        super().__init__(trainer)
        self.say = say
        self._params, self._schedule = trainer.params, trainer.params.schedule_params
        self._training = trainer.collector if isinstance(trainer.collector, LendingCollector) else None
        self._by_count: dict[int, Environments] = {}
        self._only: Environments | None = None
        """Those that play every evaluation, unless each count has its own."""
        self._shares = False
        self.play: DevicePlay | None = None
        """What plays the periodic evaluations, if they are compiled."""
        self._told: set[str] = set()
        episodes = max(self._schedule.periodic_evaluation_length(), self._schedule.final_evaluation_episodes)
        if trainer.collector.can_play and episodes:
            with ExitStack() as on_failure, self._params.naming_settings():
                on_failure.callback(self.close)
                self._prepare(episodes)
                on_failure.pop_all()

    def _prepare(self, episodes: int) -> None:
        params, training = self._params, self._training
        if params.evaluation_env_params is None:
            if params.env_params.opens_freely():
                return
            if training and (params.env_params.is_instance() or not self._schedule.num_evaluation_envs):
                self._only, self._shares = training.environments, True
                return
        try:
            with blaming_users_code():
                self._only = self._open(params.evaluation_copies(episodes), stream(0, Stream.EVALUATION))
        except (InputError, RunError) as error:
            if training and (not isinstance(error, SettingError) or error.field == "level"):
                error.add_note(f"That was while the copies for evaluation were opened beside training's. {_SHARING}")
            raise
        check_same_spaces(self.trainer.acting_policy().spaces, self._only.spaces, "the environment for evaluation")
        self._shares = bool(training and training.environments.identities() & self._only.identities())

    def _open(self, count: int, sequence: np.random.SeedSequence) -> Environments:
        params = self._params
        beside = [*self._by_count.values(), *([self._training.environments] if self._training else [])]
        with (
            apart(sequence, self.trainer.device),
            indexed_from(sum(others.num_envs for others in beside)),
            reading_info(params.info_keys(), is_required=bool(params.episode_limits())),  # they choose the best policy
        ):
            environments: Environments = self.enter_context(self._params.evaluated_in.build(sequence, count))
        return environments

    def evaluate(
        self, length: EnvironmentEpisodes | EnvironmentSteps, sequence: np.random.SeedSequence, is_last: bool
    ) -> Evaluation:
        """Play the policy in the environments for this length."""
        cap = self._schedule.max_evaluation_episode_steps
        play = None if is_last else self.play  # the result must be what `cl.evaluate` gives
        with self.playing(length.num_steps, sequence, is_last) as environments:
            return evaluate(self.trainer.acting_policy(), environments, length, sequence, cap, play=play)

    def can_begin(self, waited: int) -> bool:
        """Whether an evaluation that fell due so many steps ago can begin. It may wait for the end of an episode."""
        if not (self._shares and self._training):
            return True
        environments = self._training.environments
        return environments.can_lend() or waited >= self._schedule.max_evaluation_episode_steps * environments.num_envs

    def prepare_to_compile(self) -> None:
        """Have the trainer compile the periodic evaluations too, where that is possible and pays."""
        if is_worth_compiling(self._params):
            sequence, length = stream(self.trainer.seed, Stream.EVALUATION), self._schedule.evaluation_steps
            with self._params.naming_settings(), self.playing(length.num_steps, sequence, False) as environments:
                self.play = compiled_play(self.trainer, environments)

    def are_free(self) -> bool:
        """Whether training can be interrupted. It cannot before it has played whole episodes since they were cut."""
        if not (self._shares and self._training):
            return True
        is_free = self._training.has_recovered(self._schedule.max_evaluation_episode_steps)
        if not is_free:
            self._tell_once("Some evaluations are skipped, so that training can finish the episodes after a cut.")
        return is_free

    def _tell_once(self, consequence: str) -> None:
        if consequence not in self._told:
            self._told.add(consequence)
            setting = "evaluation_env_params" if self._params.env_params.is_instance() else "num_evaluation_envs"
            self.say(f"{consequence} To keep the two apart, give {setting}.")

    @contextmanager
    def playing(self, episodes: int, sequence: np.random.SeedSequence, is_last: bool) -> Iterator[Environments]:
        """Environments for this many episodes. Unless it `is_last`, training can go on afterwards."""
        count = self._params.evaluation_copies(episodes)
        if not (self._only or count in self._by_count):
            self._by_count[count] = self._open(count, sequence)
        environments = self._only or self._by_count[count]
        if not (self._shares and self._training):
            yield environments
            return
        lender = self._training.environments
        self._tell_once(
            "Evaluation plays in training's environments, so it sees what call_environments has changed in them."
            if lender.were_called
            else "Evaluation plays in training's environments, so it shares any curriculum or other lasting state."
        )
        with self._training.lending(is_last):
            yield lender.narrow_loan() if environments is lender and not is_last else environments
