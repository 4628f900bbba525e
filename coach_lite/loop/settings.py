"""The settings of a run besides its agent and its environment."""

from collections.abc import Callable, Mapping
from typing import Any, ClassVar, Self

from pydantic import NonNegativeInt, ValidationError, ValidationInfo, field_validator

from ..acting.policy import Policy
from ..agents.settings import AgentParameters
from ..environments.base import EnvironmentParameters
from ..environments.kinds import with_any_level
from ..environments.simulators.environment import SimulatorEnvironments
from ..environments.step_info import reading_info
from ..environments.tensors.environment import TensorEnvironment
from ..errors import InputError
from ..parameters import Count, NonNegative, Parameters, Reference
from ..random_streams import Stream, stream
from ..spaces import Spaces
from ..units import EnvironmentEpisodes, EnvironmentSteps, TrainingSteps
from .collector import Collector
from .environment_collector import EnvironmentCollector
from .role import SOLE
from .simulator_collector import SimulatorCollector
from .tensor_collector import TensorCollector

USUAL_EVALUATION_ENVS = 10
_TENSOR_EVALUATION_ENVS = 100  # these many rows step in hardly more time than one


class ScheduleParameters(Parameters):
    """How long a run heats up and trains, and when it is evaluated."""

    heatup_steps: EnvironmentSteps | EnvironmentEpisodes = EnvironmentSteps(num_steps=0)
    """Random experience that fills a replay memory before learning starts."""
    improve_steps: EnvironmentSteps | EnvironmentEpisodes | TrainingSteps = EnvironmentSteps(num_steps=1_000_000)
    """The length of training after heat-up."""
    steps_between_evaluation_periods: EnvironmentSteps | EnvironmentEpisodes | TrainingSteps | None = None
    """How often the policy is evaluated during training. None is never."""
    evaluation_steps: EnvironmentEpisodes | EnvironmentSteps = EnvironmentEpisodes(num_steps=10)
    """The length of each of those evaluations. Steps are rounded up to whole episodes, and 0 evaluates nothing."""
    final_evaluation_episodes: NonNegativeInt = 20
    """The episodes whose mean return is the run's result."""
    num_evaluation_envs: Count | None = None
    """How many copies evaluation may open beside training's. None is 10 for Gymnasium's tasks, and none for yours."""
    max_evaluation_episode_steps: Count = 30_000
    """Cuts off an evaluation episode that does not end, and says so."""

    def evaluation_period(self) -> EnvironmentSteps | EnvironmentEpisodes | TrainingSteps | None:
        """How often the policy is evaluated during training, or None if either setting turns that off."""
        return self.steps_between_evaluation_periods if self.evaluation_steps.num_steps else None

    def periodic_evaluation_length(self) -> int:
        """The episodes or steps of each evaluation during training, or 0 if there is none."""
        return self.evaluation_steps.num_steps if self.evaluation_period() else 0


class SimpleSchedule(ScheduleParameters):
    """A schedule that evaluates 5 episodes after every 50 of training."""

    steps_between_evaluation_periods: EnvironmentSteps | EnvironmentEpisodes | TrainingSteps | None = (
        EnvironmentEpisodes(num_steps=50)
    )
    evaluation_steps: EnvironmentEpisodes | EnvironmentSteps = EnvironmentEpisodes(num_steps=5)


class VisualizationParameters(Parameters):
    """What a run prints and logs."""

    steps_between_metrics: Count = 1000
    """Environment steps between rows of metrics.csv, rounded up to whole rollouts."""
    print_networks_summary: bool = False
    """Whether a run starts by printing its network graph."""
    tensorboard: bool = False
    """Whether metrics also go to TensorBoard, in the run's `tensorboard` folder."""
    wandb: bool = False
    """Whether settings, metrics and the outcome also go to Weights & Biases."""
    mlflow: bool = False
    """Whether settings, metrics and the outcome also go to MLflow."""


class CheckpointParameters(Parameters):
    """When a run saves, and how many checkpoints it keeps."""

    checkpoint_save_secs: NonNegative | None = 300.0
    """Seconds of training between checkpoints, stretched so that saving stays under 4% of it. None saves at the end."""
    checkpoint_save_steps: Count | None = None
    """A checkpoint is also written at each multiple of this many steps, heat-up included."""
    checkpoints_to_keep: Count | None = 2
    """Older ones are deleted, and None keeps all. The best evaluated policy is kept besides."""


class PresetValidationParameters(Parameters):
    """A preset passes once the mean of 10 evaluations in a row reaches the threshold."""

    test: bool = False
    """Whether the preset has a pass mark."""
    min_reward_threshold: float = 0.0
    """The pass mark."""
    max_metrics: dict[str, float] = {}
    """By column, the most that other metrics may be on average in those evaluations, such as an episode's cost."""
    max_episodes_to_achieve_reward: Count | None = None
    """The budget of training episodes. The end of the schedule is a limit too."""
    reward_test_level: Reference | None = None
    """The level to validate on, in place of the preset's own."""


class RunParameters(Parameters):
    """The settings that every run has. A subclass adds what learns, and says how it gathers experience."""

    elsewhere = {"eval_env": "Use evaluation_env_params, which also takes an environment alone."}
    agents_setting: ClassVar[str]
    """The name of the setting that holds what learns."""
    has_several_agents: ClassVar[bool] = False
    """Whether its environments have several agents, as PettingZoo's do."""

    env_params: EnvironmentParameters
    """What it learns on."""
    evaluation_env_params: EnvironmentParameters | None = None
    """What it is scored on, if that is another level or has other arguments. A level alone may be given too."""
    schedule_params: ScheduleParameters = ScheduleParameters()
    """How long, and when it is evaluated."""
    vis_params: VisualizationParameters = VisualizationParameters()
    """What is logged."""
    checkpoint_params: CheckpointParameters = CheckpointParameters()
    """What is saved."""
    preset_validation_params: PresetValidationParameters = PresetValidationParameters()
    """The pass mark for `coach-lite validate`."""
    name: str | None = None
    """The name in run directories and reports. None is the name of the preset file."""

    @field_validator("evaluation_env_params", mode="before")
    @classmethod
    def _complete_level(cls, value: Any, info: ValidationInfo) -> Any:
        is_level = not isinstance(value, Parameters | dict | None)
        if not is_level or "env_params" not in info.data:
            return value
        return with_any_level(info.data["env_params"], value, is_trusted=False)  # it may come from a stored run

    @field_validator("env_params", "evaluation_env_params")
    @classmethod
    def _check_kind(cls, env: EnvironmentParameters | None) -> EnvironmentParameters | None:
        if env is None or env.has_several_agents == cls.has_several_agents:
            return env
        if cls.has_several_agents:
            raise InputError(f"a {type(env).__name__} has one agent. Use PettingZooEnvironment.")
        raise InputError(f"a {type(env).__name__} has several agents. Use MultiAgentGraphManager.")

    @property
    def evaluation_setting(self) -> str:
        """The name of the setting that holds the environment in which the run is scored."""
        return "env_params" if self.evaluation_env_params is None else "evaluation_env_params"

    @property
    def evaluated_in(self) -> EnvironmentParameters:
        """The environment in which the run is scored."""
        return self.env_params if self.evaluation_env_params is None else self.evaluation_env_params

    def evaluation_copies(self, episodes: int) -> int:
        """How many environments to open for this many episodes. Of an unknown one, no more than were asked for."""
        env, asked = self.evaluated_in, self.schedule_params.num_evaluation_envs
        if env.is_instance() or (env is self.evaluation_env_params and env.num_envs > 1):
            return min(episodes, env.num_envs, asked or episodes)
        if isinstance(env, TensorEnvironment):
            return min(episodes, asked or _TENSOR_EVALUATION_ENVS)
        return min(episodes, asked or (USUAL_EVALUATION_ENVS if env.opens_freely() else env.num_envs))

    def environments_by_setting(self) -> dict[str, EnvironmentParameters]:
        """The training environment, and any other for evaluation."""
        return {"env_params": self.env_params, self.evaluation_setting: self.evaluated_in}

    def lacks_objects(self) -> bool:
        """Whether these stored settings only describe an object of their environments."""
        return any(env.missing_objects() for env in self.environments_by_setting().values())

    def take_objects(self, donor: "RunParameters") -> None:
        """Replace what stored settings only describe by the objects that `donor` has in the same places."""
        given = donor.environments_by_setting()
        for name, env in self.environments_by_setting().items():
            env.take_objects(given.get(name, donor.env_params))

    def learners(self) -> dict[str, AgentParameters]:
        """The settings of each agent that learns, by their dotted path."""
        raise NotImplementedError

    def path_of(self, learner: AgentParameters) -> str:
        """The dotted path of one of the `learners`."""
        return next(path for path, known in self.learners().items() if known is learner)

    def only_learners(self) -> Self:
        """These settings without any policy that does not learn, since a trained policy needs none to act."""
        return self

    def info_keys(self) -> list[str]:
        """The numbers in each step's info that any agent learns from."""
        return list(dict.fromkeys(key for learner in self.learners().values() for key in learner.info_keys()))

    def episode_limits(self) -> dict[str, float]:
        """For some of those keys, the most that an episode's sum may be on average."""
        return {key: limit for learner in self.learners().values() for key, limit in learner.episode_limits().items()}

    def collector(self, seed: int) -> Collector:
        """What the agents will learn from."""
        raise NotImplementedError

    def acting_policy(
        self, spaces: Mapping[str, Spaces], policy_of: Callable[[str], Policy], agent: str | None
    ) -> Policy:
        """What acts outside training, for the `agent` that the user names. Each unit has `spaces` and a policy."""
        raise NotImplementedError

    @classmethod
    def from_stored(cls, tree: dict[str, Any]) -> Self:
        """The settings of a parameters.json. Any that were added since it was written get their defaults."""
        try:
            params = cls.model_validate(tree)
        except ValidationError as report:
            problem = report.errors()[0]
            raise InputError(str(problem.get("ctx", {}).get("error", problem["msg"]))) from None
        if isinstance(params, SingleAgentParameters):
            params.agent_params.algorithm.keep_stored_behaviour(params.env_params.num_envs)
        params.env_params.keep_stored_behaviour()
        return params


class _OneAgent(Parameters):
    """A base of its own puts this setting first."""

    agent_params: AgentParameters
    """What learns."""


class SingleAgentParameters(RunParameters, _OneAgent):
    """The settings of a run with one agent."""

    agents_setting = "agent_params"

    def learners(self) -> dict[str, AgentParameters]:
        """The only agent."""
        return {self.agents_setting: self.agent_params}

    def collector(self, seed: int) -> Collector:
        """The collector that suits the kind of environment."""
        if isinstance(self.env_params, TensorEnvironment):
            heatup = self.schedule_params.heatup_steps.num_steps
            return TensorCollector(self.agent_params, self.env_params, stream(seed, Stream.ENVIRONMENTS), heatup)
        with reading_info(self.info_keys()):
            environments = self.env_params.build(stream(seed, Stream.ENVIRONMENTS))
        if isinstance(environments, SimulatorEnvironments):
            return SimulatorCollector(self.agent_params, self.env_params, environments)
        return EnvironmentCollector(self.agent_params, self.env_params, environments)

    def acting_policy(
        self, spaces: Mapping[str, Spaces], policy_of: Callable[[str], Policy], agent: str | None
    ) -> Policy:
        """The only policy."""
        if agent is not None:
            raise InputError(f"this run has one agent, which has no name. Leave out the agent {agent!r}.")
        return policy_of(SOLE)
