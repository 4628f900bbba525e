# ruff: noqa: F401
from .agents.acer import ACERAgentParameters, ACERAlgorithmParameters
from .agents.actor_critic import ActorCriticAgentParameters, ActorCriticAlgorithmParameters
from .agents.base import AgentParameters, AlgorithmParameters
from .agents.ddpg import DDPGAgentParameters, DDPGAlgorithmParameters, TD3AgentParameters, TD3AlgorithmParameters
from .agents.dfp import DFPAgentParameters, DFPAlgorithmParameters, HandlingTargetsAfterEpisodeEnd
from .agents.dqn import (
    BootstrappedDQNAgentParameters,
    CategoricalDQNAgentParameters,
    DDQNAgentParameters,
    DQNAgentParameters,
    DQNAlgorithmParameters,
    QuantileRegressionDQNAgentParameters,
    QuantileRegressionDQNAlgorithmParameters,
    RainbowDQNAgentParameters,
)
from .agents.monte_carlo import (
    MixedMonteCarloAgentParameters,
    MixedMonteCarloAlgorithmParameters,
    PALAgentParameters,
    PALAlgorithmParameters,
)
from .agents.n_step_q import NStepQAgentParameters, NStepQAlgorithmParameters
from .agents.naf import NAFAgentParameters, NAFAlgorithmParameters
from .agents.nec import NECAgentParameters, NECAlgorithmParameters
from .agents.off_policy import OffPolicyAgentParameters, OffPolicyAlgorithmParameters, ReplayAlgorithmParameters
from .agents.on_policy import (
    AdvantageAlgorithmParameters,
    PolicyAlgorithmParameters,
    PolicyGradientRescaler,
    RolloutAlgorithmParameters,
    SegmentAlgorithmParameters,
)
from .agents.policy_gradients import PolicyGradientAlgorithmParameters, PolicyGradientsAgentParameters
from .agents.ppo import (
    ClippedPPOAgentParameters,
    ClippedPPOAlgorithmParameters,
    PPOAgentParameters,
    PPOAlgorithmParameters,
    TrustRegionPPOAgentParameters,
    TrustRegionPPOAlgorithmParameters,
)
from .agents.q_learning import QLearningParameters
from .agents.sac import SoftActorCriticAgentParameters, SoftActorCriticAlgorithmParameters
from .environments.atari import Atari
from .environments.base import EnvironmentParameters
from .environments.batched import BatchedEnvironment
from .environments.gym import GymVectorEnvironment
from .errors import InputError, RunError, SettingError
from .experiments.deployment import TrainedPolicy, load_policy
from .experiments.export import export_onnx
from .experiments.presets import list_presets, load_preset
from .experiments.report.build import report
from .experiments.scoring import evaluate
from .experiments.validation import validate
from .exploration.base import Exploration, ExplorationContext, ExplorationParameters
from .exploration.boltzmann import BoltzmannParameters
from .exploration.ensembles import BootstrappedParameters, UCBParameters
from .exploration.greedy import EGreedyParameters, GreedyParameters, ParameterNoiseParameters
from .exploration.noise import AdditiveNoiseParameters, OUProcessParameters, TruncatedNormalParameters
from .exploration.sampling import CategoricalParameters, ContinuousEntropyParameters
from .filters.action_ranges import BoxMasking, LinearBoxToBoxMap
from .filters.action_tables import (
    AttentionDiscretization,
    BoxDiscretization,
    FullDiscreteActionSpaceMap,
    PartialDiscreteActionSpaceMap,
)
from .filters.base import (
    ActionFilter,
    ActionTransform,
    ObservationFilter,
    ObservationTransform,
    RewardFilter,
    RewardTransform,
)
from .filters.images import (
    ObservationRescaleSizeByFactorFilter,
    ObservationRescaleToSizeFilter,
    ObservationRGBToYFilter,
)
from .filters.normalization import (
    ObservationNormalizationFilter,
    ReturnNormalizationFilter,
    RewardEwmaNormalizationFilter,
    RewardNormalizationFilter,
)
from .filters.selection import (
    ObservationCropFilter,
    ObservationMoveAxisFilter,
    ObservationReductionBySubPartsNameFilter,
    ObservationSqueezeFilter,
)
from .filters.slots import InputFilter, NoInputFilter, NoOutputFilter, OutputFilter
from .filters.stacking import ObservationStackingFilter
from .filters.values import (
    ObservationClippingFilter,
    ObservationToUInt8Filter,
    RewardClippingFilter,
    RewardRescaleFilter,
)
from .functional.atoms import Atoms
from .functional.batches import Batch
from .functional.decisions import ActionDistribution, ActionValues, DeterministicAction
from .heads.acer import ACERPolicyHeadParameters
from .heads.actor import DDPGActorHeadParameters, SACPolicyHeadParameters
from .heads.dictionary import DictionaryParameters, DNDQHeadParameters
from .heads.distributional import (
    CategoricalQHeadParameters,
    QuantileRegressionQHeadParameters,
    RainbowQHeadParameters,
    ReturnDistributionParameters,
)
from .heads.measurements import MeasurementsPredictionHeadParameters
from .heads.naf import NAFHeadParameters
from .heads.policy import PolicyHead, PolicyHeadParameters, StochasticHeadParameters
from .heads.ppo import PPOHead, PPOHeadParameters, TrustRegionPPOHead, TrustRegionPPOHeadParameters
from .heads.value import (
    DDPGVHeadParameters,
    DuelingQHeadParameters,
    PPOVHeadParameters,
    QHeadParameters,
    SACQHeadParameters,
    TD3VHeadParameters,
    ValueHead,
    ValueHeadParameters,
    VHeadParameters,
)
from .memories.episodic import EpisodicExperienceReplayParameters
from .memories.goals import DistanceMetric, GoalsSpace, GoalToRewardConversion, InverseDistanceFromGoal, ReachingGoal
from .memories.hindsight import EpisodicHindsightExperienceReplayParameters, HindsightGoalSelectionMethod
from .memories.prioritized import PrioritizedExperienceReplayParameters
from .memories.replay import ExperienceReplayParameters, MemoryGranularity
from .networks.embedders import EmbedderScheme, InputEmbedderParameters
from .networks.head import Head, HeadContext, HeadParameters
from .networks.layers import BatchnormActivationDropout, Conv2d, Dense, Flatten, Layer, NoisyNetDense
from .networks.middlewares import (
    FCMiddlewareParameters,
    LSTMMiddlewareParameters,
    Middleware,
    MiddlewareParameters,
    MiddlewareScheme,
    RecurrentMiddleware,
    RecurrentMiddlewareParameters,
)
from .networks.network import NetworkParameters
from .networks.optimizers import GradientClippingMethod
from .networks.towers import EmbeddingMergerType
from .parameters import Parameters
from .projections.base import Projection, ProjectionParameters
from .projections.entropy import EntropyProjectionParameters
from .projections.frobenius import FrobeniusProjectionParameters
from .projections.kl import KLProjectionParameters
from .projections.wasserstein import WassersteinProjectionParameters
from .schedules import ConstantSchedule, ExponentialSchedule, LinearSchedule, PieceWiseSchedule, Schedule, Scheduled
from .spaces import ActionSpace, Leaf
from .training.callbacks import Callback
from .training.graph_manager import BasicRLGraphManager
from .training.settings import (
    CheckpointParameters,
    PresetValidationParameters,
    ScheduleParameters,
    SimpleSchedule,
    VisualizationParameters,
)
from .units import EnvironmentEpisodes, EnvironmentSteps, TrainingSteps
