"""The preset of a run that learns from logged data alone."""

from typing import Annotated, Any, Self

import numpy as np
from pydantic import BeforeValidator, Field

from ..acting.chosen_actions import acting
from ..agents.settings import AgentParameters
from ..data.base import DataContext, SpacesDefinition
from ..data.logged import LoggedData
from ..data.recorder import record_steps
from ..environments.base import EnvironmentParameters
from ..environments.gym import GymVectorEnvironment
from ..errors import InputError
from ..loop.logged_collector import LoggedCollector
from ..loop.settings import ScheduleParameters, SingleAgentParameters
from ..loop.trainer import Trainer
from ..parameters import Count, Fraction
from ..runs.graph_manager import BasicRLGraphManager
from ..spaces import Spaces
from ..units import EnvironmentSteps, TrainingSteps

TRAINING_SHARE = 0.8
_GENERATING = tuple(f"experience_generating_{name}" for name in ("schedule_params", "steps", "epsilon"))
_TARGET_PERIOD = "num_steps_between_copying_online_weights_to_target"


class NoEnvironment(EnvironmentParameters):
    """What `env_params=None` stands for."""

    def build(self, *context: Any, **named_context: Any) -> Any:
        """There is nothing to build, so this raises an error that says what to do instead."""
        raise InputError(
            "this run has no environment to play in. Name one with --level, or judge the policy on logged data with"
            " `coach-lite estimate`."
        )


class BatchRLGraphManager(BasicRLGraphManager):
    """An off-policy agent that learns from a data set. An environment, if there is one, only scores it."""

    elsewhere = {"reward_model_num_epochs": "The reward model has a closed form, so it needs no epochs."}

    env_params: Annotated[EnvironmentParameters, BeforeValidator(lambda given: given or NoEnvironment())] = (
        NoEnvironment()
    )
    """Where the policy is evaluated. It may be None."""
    schedule_params: ScheduleParameters = ScheduleParameters(
        improve_steps=TrainingSteps(num_steps=100_000), steps_between_evaluation_periods=TrainingSteps(num_steps=10_000)
    )
    """How long, and when it is evaluated, both in TrainingSteps."""
    spaces_definition: SpacesDefinition | None = None
    """What a table cannot say about its task, for a run with no environment."""
    train_to_eval_ratio: Annotated[float, Field(gt=0, le=1)] = TRAINING_SHARE
    """The share of episodes to learn from. The rest give estimates, so with continuous actions none is held out."""
    estimation_epsilon: Fraction = 0.0
    """Estimates are of the policy with this chance of a random action. 0 is the policy that `load_policy` gives."""
    experience_generating_agent_params: AgentParameters | None = None
    """In place of a data set: an agent that is first trained in the environment, eagerly, and then recorded."""
    experience_generating_schedule_params: ScheduleParameters = ScheduleParameters(
        improve_steps=EnvironmentSteps(num_steps=10_000)
    )
    """Its heat-up and length of training."""
    experience_generating_steps: Count = 20_000
    """How many of its steps are then recorded."""
    experience_generating_epsilon: Fraction = 0.1
    """The chance that a recorded action is uniformly random."""

    def revalidated(self) -> Self:
        """A checked copy, in which the schedule's plain numbers count updates."""
        copy = super().revalidated()
        for field in ("improve_steps", "steps_between_evaluation_periods"):
            duration = getattr(copy.schedule_params, field)
            if duration and duration._was_plain:
                setattr(copy.schedule_params, field, TrainingSteps(num_steps=duration.num_steps))
        return copy

    def idle_settings(self) -> tuple[str, ...]:
        """Those of the agent that generates experience, if there is none."""
        return () if self.experience_generating_agent_params else _GENERATING

    def override(self, settings: dict[str, Any] | None = None, level: Any = None, steps: int | None = None) -> Self:
        """Here `steps` counts updates, and a `level` gives an environment to a run that has none."""
        copy = self.revalidated()
        if level is not None and isinstance(copy.env_params, NoEnvironment):
            copy.env_params, copy.spaces_definition = GymVectorEnvironment(), None
        copy = super(BatchRLGraphManager, copy).override(settings, level)
        if steps is not None:
            if steps < 1:
                raise InputError(f"{steps:,} steps leave nothing to train on.")
            copy.schedule_params.improve_steps = TrainingSteps(num_steps=steps)
        return copy

    def spaces(self) -> Spaces:
        """The environment's spaces, or the data's if there is no environment."""
        return self._read_data(0).spaces if isinstance(self.env_params, NoEnvironment) else super().spaces()

    def collector(self, seed: int) -> LoggedCollector:
        """Read or generate the data, and refuse settings that have no effect on it."""
        self._check_schedule()
        data, ratio = self._read_data(seed), self.train_to_eval_ratio
        if not data.spaces.actions.is_discrete:
            if ratio < 1:
                self.refuse_changed("train_to_eval_ratio", because="estimates need one Discrete action")
            ratio = 1
        if ratio == 1:
            self.refuse_changed("estimation_epsilon", because="no episodes are held out for estimates")
        can_play = not isinstance(self.env_params, NoEnvironment)
        return LoggedCollector(self, data, ratio, self.estimation_epsilon, can_play)

    def _check_schedule(self) -> None:
        agent, schedule = self.agent_params, self.schedule_params
        if not agent.component().learns_from_logged_data:
            problem = f"{type(agent).__name__} learns only from its own actions."
            raise self.error("agent_params", f"{problem} Use an off-policy agent, such as DDQNBCQ, TD3BC or BC.")
        unused = agent.algorithm.acting_settings
        agent.algorithm.refuse_changed(*unused, because="the agent never acts while it learns from data")
        self.env_params.refuse_changed("num_envs", because="no environment is stepped in training")
        if schedule.heatup_steps.num_steps:
            raise schedule.error("heatup_steps", "must be 0. For random data, load a ScriptedDataset(policy=None).")
        for field in ("improve_steps", "steps_between_evaluation_periods"):
            if not isinstance(getattr(schedule, field), TrainingSteps | None):
                raise schedule.error(field, "must be in TrainingSteps, since no environment is stepped in training.")
        targets = agent.target_settings()
        period = targets.num_steps_between_copying_online_weights_to_target if targets else None
        if not isinstance(period, TrainingSteps | None) and not (
            isinstance(period, EnvironmentSteps) and period.num_steps < schedule.improve_steps.num_steps
        ):
            raise agent.algorithm.error(_TARGET_PERIOD, "would never fall due. Give it in TrainingSteps, such as 100.")

    def _read_data(self, seed: int) -> LoggedData:
        dataset, can_play = self.agent_params.dataset(), not isinstance(self.env_params, NoEnvironment)
        if can_play:
            self.refuse_changed("spaces_definition", because="the environment has its own spaces")
        else:
            self.env_params.refuse_changed("level", because="there is no environment")
            fields = "num_evaluation_envs", "max_evaluation_episode_steps"
            self.schedule_params.refuse_changed(*fields, because="there is no environment")
        if (dataset is None) == (self.experience_generating_agent_params is None):
            raise InputError(
                "the run needs one source of data: either agent_params.memory.load_memory_from_file_path, such as"
                " CsvDataset('log.csv'), or experience_generating_agent_params."
            )
        if dataset is None:
            if not can_play:
                raise self.error("env_params", "must be given, for the agent that generates experience.")
            return self._generate(seed)
        self.refuse_changed(*_GENERATING, because="experience_generating_agent_params is None")
        if can_play:
            return dataset.build(DataContext(super().spaces(), environment=self.env_params))
        return dataset.build(DataContext(definition=self.spaces_definition))

    def _generate(self, seed: int) -> LoggedData:
        agent, schedule = self.experience_generating_agent_params, self.experience_generating_schedule_params
        assert agent is not None
        unused = type(schedule).model_fields.keys() - {"heatup_steps", "improve_steps"}
        schedule.refuse_changed(*sorted(unused), because="the generating agent is not evaluated")
        params = SingleAgentParameters(agent_params=agent, env_params=self.env_params, schedule_params=schedule)
        with Trainer(params, seed, threads=1) as trainer, trainer.streams:
            trainer.begin()
            while not trainer.finished:
                trainer.step()
            trainer.metrics()  # raises if it has diverged
        steps, epsilon = self.experience_generating_steps, self.experience_generating_epsilon
        with self.env_params.build(np.random.SeedSequence(seed), 1) as environments:
            return record_steps(environments, acting(trainer.policy, 1), steps, epsilon, seed)
