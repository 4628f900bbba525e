from .acting.trained_policies import TrainedPolicies as TrainedPolicies
from .agents.acer import ACERAgentParameters as ACERAgentParameters, ACERAlgorithmParameters as ACERAlgorithmParameters
from .agents.actor_critic import (
    ActorCriticAgent as ActorCriticAgent,
    ActorCriticAgentParameters as ActorCriticAgentParameters,
    ActorCriticAlgorithmParameters as ActorCriticAlgorithmParameters,
)
from .agents.base import Agent as Agent, AgentContext as AgentContext
from .agents.bcq import (
    DDQNBCQAgentParameters as DDQNBCQAgentParameters,
    DDQNBCQAlgorithmParameters as DDQNBCQAlgorithmParameters,
    NNImitationModelParameters as NNImitationModelParameters,
)
from .agents.composition import refuse_random_layers as refuse_random_layers, require_actions as require_actions
from .agents.continuous_control import (
    ContinuousControlAgent as ContinuousControlAgent,
    require_bounded_box as require_bounded_box,
)
from .agents.crossq import (
    CrossQAgent as CrossQAgent,
    CrossQAgentParameters as CrossQAgentParameters,
    CrossQAlgorithmParameters as CrossQAlgorithmParameters,
)
from .agents.ddpg import (
    DDPGAgent as DDPGAgent,
    DDPGAgentParameters as DDPGAgentParameters,
    DDPGAlgorithmParameters as DDPGAlgorithmParameters,
    TD3AgentParameters as TD3AgentParameters,
    TD3AlgorithmParameters as TD3AlgorithmParameters,
)
from .agents.dfp import (
    DFPAgentParameters as DFPAgentParameters,
    DFPAlgorithmParameters as DFPAlgorithmParameters,
    HandlingTargetsAfterEpisodeEnd as HandlingTargetsAfterEpisodeEnd,
)
from .agents.dqn import (
    BootstrappedDQNAgentParameters as BootstrappedDQNAgentParameters,
    CategoricalDQNAgentParameters as CategoricalDQNAgentParameters,
    DDQNAgentParameters as DDQNAgentParameters,
    DQNAgent as DQNAgent,
    DQNAgentParameters as DQNAgentParameters,
    DQNAlgorithmParameters as DQNAlgorithmParameters,
    DQNNetworkParameters as DQNNetworkParameters,
    QuantileRegressionDQNAgentParameters as QuantileRegressionDQNAgentParameters,
    QuantileRegressionDQNAlgorithmParameters as QuantileRegressionDQNAlgorithmParameters,
    RainbowDQNAgentParameters as RainbowDQNAgentParameters,
)
from .agents.hac import (
    HACDDPGAgentParameters as HACDDPGAgentParameters,
    HACDDPGAlgorithmParameters as HACDDPGAlgorithmParameters,
)
from .agents.imitation import (
    BCAgentParameters as BCAgentParameters,
    CILAgentParameters as CILAgentParameters,
    CILAlgorithmParameters as CILAlgorithmParameters,
    ImitationAgent as ImitationAgent,
)
from .agents.iql import (
    IQLAgent as IQLAgent,
    IQLAgentParameters as IQLAgentParameters,
    IQLAlgorithmParameters as IQLAlgorithmParameters,
)
from .agents.monte_carlo import (
    MixedMonteCarloAgentParameters as MixedMonteCarloAgentParameters,
    MixedMonteCarloAlgorithmParameters as MixedMonteCarloAlgorithmParameters,
    PALAgentParameters as PALAgentParameters,
    PALAlgorithmParameters as PALAlgorithmParameters,
)
from .agents.n_step_q import (
    NStepQAgentParameters as NStepQAgentParameters,
    NStepQAlgorithmParameters as NStepQAlgorithmParameters,
)
from .agents.naf import NAFAgentParameters as NAFAgentParameters, NAFAlgorithmParameters as NAFAlgorithmParameters
from .agents.nec import NECAgentParameters as NECAgentParameters, NECAlgorithmParameters as NECAlgorithmParameters
from .agents.off_policy import (
    OffPolicyAgent as OffPolicyAgent,
    OffPolicyAgentParameters as OffPolicyAgentParameters,
    OffPolicyAlgorithmParameters as OffPolicyAlgorithmParameters,
    ReplayAlgorithmParameters as ReplayAlgorithmParameters,
    value_losses as value_losses,
)
from .agents.on_policy import (
    AdvantageAgent as AdvantageAgent,
    AdvantageAlgorithmParameters as AdvantageAlgorithmParameters,
    PolicyAgent as PolicyAgent,
    PolicyAlgorithmParameters as PolicyAlgorithmParameters,
    PolicyGradientRescaler as PolicyGradientRescaler,
    RolloutAgent as RolloutAgent,
    RolloutAlgorithmParameters as RolloutAlgorithmParameters,
    SegmentAlgorithmParameters as SegmentAlgorithmParameters,
)
from .agents.plan import INFO as INFO, Cadence as Cadence, Losses as Losses, Objective as Objective, Plan as Plan
from .agents.policy_gradients import (
    PolicyGradientAlgorithmParameters as PolicyGradientAlgorithmParameters,
    PolicyGradientsAgentParameters as PolicyGradientsAgentParameters,
)
from .agents.ppo import (
    ClippedPPOAgentParameters as ClippedPPOAgentParameters,
    ClippedPPOAlgorithmParameters as ClippedPPOAlgorithmParameters,
    PPOAgent as PPOAgent,
    PPOAgentParameters as PPOAgentParameters,
    PPOAlgorithmParameters as PPOAlgorithmParameters,
    TrustRegionPPOAgentParameters as TrustRegionPPOAgentParameters,
    TrustRegionPPOAlgorithmParameters as TrustRegionPPOAlgorithmParameters,
)
from .agents.ppo_lagrangian import (
    LagrangianPPOAgent as LagrangianPPOAgent,
    LagrangianPPOAgentParameters as LagrangianPPOAgentParameters,
    LagrangianPPOAlgorithmParameters as LagrangianPPOAlgorithmParameters,
)
from .agents.ppo_rnd import (
    RNDPPOAgent as RNDPPOAgent,
    RNDPPOAgentParameters as RNDPPOAgentParameters,
    RNDPPOAlgorithmParameters as RNDPPOAlgorithmParameters,
)
from .agents.pqn import (
    LayerNormEmbedderParameters as LayerNormEmbedderParameters,
    LayerNormMiddlewareParameters as LayerNormMiddlewareParameters,
    PQNAgent as PQNAgent,
    PQNAgentParameters as PQNAgentParameters,
    PQNAlgorithmParameters as PQNAlgorithmParameters,
)
from .agents.q_learning import QLearningAgent as QLearningAgent, QLearningParameters as QLearningParameters
from .agents.sac import (
    SoftActorCriticAgent as SoftActorCriticAgent,
    SoftActorCriticAgentParameters as SoftActorCriticAgentParameters,
    SoftActorCriticAlgorithmParameters as SoftActorCriticAlgorithmParameters,
)
from .agents.settings import (
    AgentParameters as AgentParameters,
    AlgorithmParameters as AlgorithmParameters,
    SubgoalTestParameters as SubgoalTestParameters,
    TargetNetworkParameters as TargetNetworkParameters,
    TargetPeriod as TargetPeriod,
)
from .agents.td3_bc import (
    TD3BCAgentParameters as TD3BCAgentParameters,
    TD3BCAlgorithmParameters as TD3BCAlgorithmParameters,
)
from .agents.td7 import (
    TD7Agent as TD7Agent,
    TD7AgentParameters as TD7AgentParameters,
    TD7AlgorithmParameters as TD7AlgorithmParameters,
)
from .agents.tqc import (
    TQCAgent as TQCAgent,
    TQCAgentParameters as TQCAgentParameters,
    TQCAlgorithmParameters as TQCAlgorithmParameters,
)
from .agents.value_mixing import (
    QMIXAgent as QMIXAgent,
    QMIXAgentParameters as QMIXAgentParameters,
    VDNAgent as VDNAgent,
    VDNAgentParameters as VDNAgentParameters,
)
from .agents.wolpertinger import (
    WolpertingerAgent as WolpertingerAgent,
    WolpertingerAgentParameters as WolpertingerAgentParameters,
    WolpertingerAlgorithmParameters as WolpertingerAlgorithmParameters,
)
from .cluster.remote_steps import improve_on_ray as improve_on_ray
from .data.base import (
    BoxActionSpace as BoxActionSpace,
    Dataset as Dataset,
    DiscreteActionSpace as DiscreteActionSpace,
    SpacesDefinition as SpacesDefinition,
)
from .data.csv_reader import CsvDataset as CsvDataset
from .data.minari_reader import MinariDataset as MinariDataset
from .data.scripted import ScriptedDataset as ScriptedDataset
from .data.table_reader import TableDataset as TableDataset
from .deployment.export import export_onnx as export_onnx
from .deployment.saved_policy import TrainedPolicy as TrainedPolicy, load_policy as load_policy
from .deployment.scores import evaluate as evaluate
from .environments.atari import Atari as Atari
from .environments.base import EnvironmentParameters as EnvironmentParameters
from .environments.batched import BatchedEnvironment as BatchedEnvironment
from .environments.games.settings import PettingZooEnvironment as PettingZooEnvironment
from .environments.gym import GymVectorEnvironment as GymVectorEnvironment
from .environments.tensors.environment import TensorEnvironment as TensorEnvironment
from .environments.tensors.task import TensorEnv as TensorEnv
from .errors import InputError as InputError, RunError as RunError, SettingError as SettingError
from .exploration.base import (
    Exploration as Exploration,
    ExplorationContext as ExplorationContext,
    ExplorationParameters as ExplorationParameters,
)
from .exploration.boltzmann import BoltzmannParameters as BoltzmannParameters
from .exploration.correlated import CorrelatedSamplingParameters as CorrelatedSamplingParameters
from .exploration.ensembles import (
    BootstrappedParameters as BootstrappedParameters,
    EnsembleExploration as EnsembleExploration,
    UCBParameters as UCBParameters,
)
from .exploration.greedy import (
    EGreedyParameters as EGreedyParameters,
    GreedyParameters as GreedyParameters,
    ParameterNoiseParameters as ParameterNoiseParameters,
)
from .exploration.noise import (
    AdditiveNoiseParameters as AdditiveNoiseParameters,
    OUProcessParameters as OUProcessParameters,
    TruncatedNormalParameters as TruncatedNormalParameters,
)
from .exploration.sampling import (
    CategoricalParameters as CategoricalParameters,
    ContinuousEntropyParameters as ContinuousEntropyParameters,
    Sampling as Sampling,
)
from .filters.action_ranges import (
    BoxClipping as BoxClipping,
    BoxMasking as BoxMasking,
    LinearBoxToBoxMap as LinearBoxToBoxMap,
)
from .filters.action_tables import (
    AttentionDiscretization as AttentionDiscretization,
    BoxDiscretization as BoxDiscretization,
    FullDiscreteActionSpaceMap as FullDiscreteActionSpaceMap,
    PartialDiscreteActionSpaceMap as PartialDiscreteActionSpaceMap,
)
from .filters.base import (
    ActionFilter as ActionFilter,
    ActionTransform as ActionTransform,
    ObservationFilter as ObservationFilter,
    ObservationTransform as ObservationTransform,
    RewardFilter as RewardFilter,
    RewardTransform as RewardTransform,
)
from .filters.images import (
    ObservationRescaleSizeByFactorFilter as ObservationRescaleSizeByFactorFilter,
    ObservationRescaleToSizeFilter as ObservationRescaleToSizeFilter,
    ObservationRGBToYFilter as ObservationRGBToYFilter,
)
from .filters.inputs import InputFilter as InputFilter, NoInputFilter as NoInputFilter
from .filters.normalization import (
    ObservationNormalizationFilter as ObservationNormalizationFilter,
    ReturnNormalizationFilter as ReturnNormalizationFilter,
    RewardEwmaNormalizationFilter as RewardEwmaNormalizationFilter,
    RewardNormalizationFilter as RewardNormalizationFilter,
)
from .filters.outputs import NoOutputFilter as NoOutputFilter, OutputFilter as OutputFilter
from .filters.return_scale import ReturnScale as ReturnScale
from .filters.selection import (
    ObservationCropFilter as ObservationCropFilter,
    ObservationMoveAxisFilter as ObservationMoveAxisFilter,
    ObservationReductionBySubPartsNameFilter as ObservationReductionBySubPartsNameFilter,
    ObservationSqueezeFilter as ObservationSqueezeFilter,
)
from .filters.stacking import ObservationStackingFilter as ObservationStackingFilter
from .filters.values import (
    ObservationClippingFilter as ObservationClippingFilter,
    ObservationToUInt8Filter as ObservationToUInt8Filter,
    RewardClippingFilter as RewardClippingFilter,
    RewardRescaleFilter as RewardRescaleFilter,
)
from .filters.vec_env import (
    VecFrameStackFilter as VecFrameStackFilter,
    VecNormalizeObservationFilter as VecNormalizeObservationFilter,
    VecNormalizeRewardFilter as VecNormalizeRewardFilter,
)
from .functional.atoms import (
    Atoms as Atoms,
    lowest as lowest,
    mean_value as mean_value,
    pick as pick,
    squared_or_huber as squared_or_huber,
    truncated_mixture as truncated_mixture,
)
from .functional.batches import Batch as Batch, Observation as Observation
from .functional.categorical import Categorical as Categorical
from .functional.decisions import (
    ActionDistribution as ActionDistribution,
    ActionValues as ActionValues,
    DeterministicAction as DeterministicAction,
    SquashedGaussian as SquashedGaussian,
    as_action as as_action,
    best_legal as best_legal,
    legal_values as legal_values,
)
from .functional.grids import Grid as Grid
from .functional.returns import (
    discounted_sums as discounted_sums,
    generalized_advantages as generalized_advantages,
    lambda_returns as lambda_returns,
    retrace as retrace,
    running_sums as running_sums,
    standardized as standardized,
)
from .heads.acer import (
    ACERPolicyHead as ACERPolicyHead,
    ACERPolicyHeadParameters as ACERPolicyHeadParameters,
    ACERTarget as ACERTarget,
    importance_ratio as importance_ratio,
)
from .heads.actor import (
    DDPGActorHead as DDPGActorHead,
    DDPGActorHeadParameters as DDPGActorHeadParameters,
    SACPolicyHead as SACPolicyHead,
    SACPolicyHeadParameters as SACPolicyHeadParameters,
    WolpertingerActorHeadParameters as WolpertingerActorHeadParameters,
)
from .heads.dictionary import (
    Dictionary as Dictionary,
    DictionaryParameters as DictionaryParameters,
    DNDQHead as DNDQHead,
    DNDQHeadParameters as DNDQHeadParameters,
)
from .heads.distributional import (
    AtomCount as AtomCount,
    CategoricalQHeadParameters as CategoricalQHeadParameters,
    QuantileRegressionQHead as QuantileRegressionQHead,
    QuantileRegressionQHeadParameters as QuantileRegressionQHeadParameters,
    RainbowQHeadParameters as RainbowQHeadParameters,
    ReturnDistributionParameters as ReturnDistributionParameters,
)
from .heads.features import FeatureHead as FeatureHead, FeatureHeadParameters as FeatureHeadParameters
from .heads.imitation import (
    ClassificationHead as ClassificationHead,
    ClassificationHeadParameters as ClassificationHeadParameters,
    RegressionHead as RegressionHead,
    RegressionHeadParameters as RegressionHeadParameters,
)
from .heads.measurements import (
    Futures as Futures,
    MeasurementsPredictionHead as MeasurementsPredictionHead,
    MeasurementsPredictionHeadParameters as MeasurementsPredictionHeadParameters,
)
from .heads.mixer import MixerHead as MixerHead, MixerHeadParameters as MixerHeadParameters
from .heads.naf import NAFHead as NAFHead, NAFHeadParameters as NAFHeadParameters, NAFTarget as NAFTarget
from .heads.normalized_value import NormalizedVHeadParameters as NormalizedVHeadParameters
from .heads.policy import (
    PolicyHead as PolicyHead,
    PolicyHeadParameters as PolicyHeadParameters,
    PolicyTarget as PolicyTarget,
    StochasticHeadParameters as StochasticHeadParameters,
)
from .heads.ppo import (
    PPOHead as PPOHead,
    PPOHeadParameters as PPOHeadParameters,
    TrustRegionPPOHead as TrustRegionPPOHead,
    TrustRegionPPOHeadParameters as TrustRegionPPOHeadParameters,
)
from .heads.transition import TransitionHead as TransitionHead, TransitionHeadParameters as TransitionHeadParameters
from .heads.value import (
    DDPGVHeadParameters as DDPGVHeadParameters,
    DuelingQHeadParameters as DuelingQHeadParameters,
    PPOVHeadParameters as PPOVHeadParameters,
    QHeadParameters as QHeadParameters,
    SACQHeadParameters as SACQHeadParameters,
    TD3VHeadParameters as TD3VHeadParameters,
    ValueHead as ValueHead,
    ValueHeadParameters as ValueHeadParameters,
    VHeadParameters as VHeadParameters,
    check_pair as check_pair,
)
from .hierarchies.graph_managers import HACGraphManager as HACGraphManager, HRLGraphManager as HRLGraphManager
from .loop.settings import (
    CheckpointParameters as CheckpointParameters,
    PresetValidationParameters as PresetValidationParameters,
    ScheduleParameters as ScheduleParameters,
    SimpleSchedule as SimpleSchedule,
    VisualizationParameters as VisualizationParameters,
)
from .memories.balanced import (
    BalancedExperienceReplayParameters as BalancedExperienceReplayParameters,
    class_leaf as class_leaf,
)
from .memories.base import Memory as Memory
from .memories.context import MemoryContext as MemoryContext
from .memories.episodic import (
    EpisodicExperienceReplay as EpisodicExperienceReplay,
    EpisodicExperienceReplayParameters as EpisodicExperienceReplayParameters,
)
from .memories.fresh_episodes import Episodes as Episodes, FreshEpisodes as FreshEpisodes
from .memories.goals import (
    DistanceMetric as DistanceMetric,
    GoalsSpace as GoalsSpace,
    GoalToRewardConversion as GoalToRewardConversion,
    InverseDistanceFromGoal as InverseDistanceFromGoal,
    ReachingGoal as ReachingGoal,
)
from .memories.hindsight import (
    EpisodicHindsightExperienceReplayParameters as EpisodicHindsightExperienceReplayParameters,
    HindsightGoalSelectionMethod as HindsightGoalSelectionMethod,
)
from .memories.hindsight_actions import (
    EpisodicHRLHindsightExperienceReplayParameters as EpisodicHRLHindsightExperienceReplayParameters,
)
from .memories.prioritized import (
    PrioritizedExperienceReplay as PrioritizedExperienceReplay,
    PrioritizedExperienceReplayParameters as PrioritizedExperienceReplayParameters,
)
from .memories.replay import (
    ExperienceReplay as ExperienceReplay,
    ExperienceReplayParameters as ExperienceReplayParameters,
    MemoryGranularity as MemoryGranularity,
)
from .memories.rollout import Rollout as Rollout
from .memories.segments import SegmentReplay as SegmentReplay
from .multi_agent.fixed_policies import (
    RandomPolicyParameters as RandomPolicyParameters,
    SavedPolicyParameters as SavedPolicyParameters,
    ScriptedPolicyParameters as ScriptedPolicyParameters,
)
from .multi_agent.self_play import SelfPlayParameters as SelfPlayParameters
from .networks.activations import ActivationLayer as ActivationLayer
from .networks.copies import module_copy as module_copy
from .networks.embedders import EmbedderScheme as EmbedderScheme, InputEmbedderParameters as InputEmbedderParameters
from .networks.head import Head as Head, HeadContext as HeadContext, HeadParameters as HeadParameters
from .networks.layers import (
    BatchnormActivationDropout as BatchnormActivationDropout,
    BatchRenorm as BatchRenorm,
    Conv2d as Conv2d,
    Dense as Dense,
    Flatten as Flatten,
    Layer as Layer,
    LayerNorm as LayerNorm,
    NoisyNetDense as NoisyNetDense,
    ResidualBlock as ResidualBlock,
)
from .networks.middlewares import (
    AvgL1NormMiddlewareParameters as AvgL1NormMiddlewareParameters,
    FCMiddlewareParameters as FCMiddlewareParameters,
    LSTMMiddlewareParameters as LSTMMiddlewareParameters,
    Middleware as Middleware,
    MiddlewareParameters as MiddlewareParameters,
    MiddlewareScheme as MiddlewareScheme,
    RecurrentMiddleware as RecurrentMiddleware,
    RecurrentMiddlewareParameters as RecurrentMiddlewareParameters,
)
from .networks.module_embedder import ModuleEmbedderParameters as ModuleEmbedderParameters
from .networks.network import Branch as Branch, Mode as Mode, NetworkParameters as NetworkParameters, Pass as Pass
from .networks.optimizers import (
    Adam as Adam,
    GradientClippingMethod as GradientClippingMethod,
    Optimizer as Optimizer,
    OptimizerParameters as OptimizerParameters,
    RMSProp as RMSProp,
)
from .networks.stacks import dense_layers as dense_layers, renormalized_layers as renormalized_layers
from .networks.towers import EmbeddingMergerType as EmbeddingMergerType
from .offline.batch_graph_manager import BatchRLGraphManager as BatchRLGraphManager, NoEnvironment as NoEnvironment
from .offline.logged_data import estimate as estimate, record as record
from .one_call.training_call import train as train
from .parameters import (
    Count as Count,
    Fraction as Fraction,
    NonNegative as NonNegative,
    Parameters as Parameters,
    Positive as Positive,
)
from .projections.base import Projection as Projection, ProjectionParameters as ProjectionParameters
from .projections.entropy import EntropyProjectionParameters as EntropyProjectionParameters
from .projections.frobenius import FrobeniusProjectionParameters as FrobeniusProjectionParameters
from .projections.kl import KLProjectionParameters as KLProjectionParameters
from .projections.wasserstein import WassersteinProjectionParameters as WassersteinProjectionParameters
from .reports.build import report as report
from .runs.callbacks import Callback as Callback
from .runs.graph_manager import BasicRLGraphManager as BasicRLGraphManager, GraphManager as GraphManager
from .runs.multi_agent_graph_manager import MultiAgentGraphManager as MultiAgentGraphManager
from .runs.presets import list_presets as list_presets, load_preset as load_preset
from .runs.resumption import resume as resume
from .runs.validation import validate as validate
from .sb3.graph_manager import ImportedGraphManager as ImportedGraphManager
from .sb3.importing import from_stable_baselines3 as from_stable_baselines3
from .schedules import (
    ConstantSchedule as ConstantSchedule,
    ExponentialSchedule as ExponentialSchedule,
    LinearSchedule as LinearSchedule,
    PieceWiseSchedule as PieceWiseSchedule,
    Schedule as Schedule,
    Scheduled as Scheduled,
    ScheduledFraction as ScheduledFraction,
    ScheduledNonNegative as ScheduledNonNegative,
    ScheduledPositive as ScheduledPositive,
)
from .secrets.known import Secret as Secret
from .spaces import (
    ACTION as ACTION,
    GLOBAL_STATE as GLOBAL_STATE,
    MASK as MASK,
    OBSERVATION as OBSERVATION,
    TEAMMATES as TEAMMATES,
    ActionSpace as ActionSpace,
    Leaf as Leaf,
)
from .sweeps.sweep import sweep as sweep
from .sweeps.tune import tune as tune
from .units import (
    EnvironmentEpisodes as EnvironmentEpisodes,
    EnvironmentSteps as EnvironmentSteps,
    TrainingSteps as TrainingSteps,
)
