"""PPO held in a trust region by projection instead of clipping. One recipe for any task: choose yours with --level."""

import coach_lite as cl

agent = cl.TrustRegionPPOAgentParameters()
agent.algorithm.discount = 0.99
# Short traces learn quickly at first. Long ones then correct what the critic gets wrong.
agent.algorithm.gae_lambda = cl.LinearSchedule(0.88, 0.96)
agent.algorithm.num_consecutive_playing_steps = cl.EnvironmentSteps(2048)
agent.algorithm.optimization_epochs = 10
# A few early episodes keep pushing one way, and so find goals that independent noise does not reach.
agent.exploration = cl.CorrelatedSamplingParameters(
    correlation=0.9, share_of_episodes=cl.LinearSchedule(0.15, 0, decay_steps=100_000)
)

network = agent.network_wrappers["main"]
network.learning_rate = cl.LinearSchedule(8e-4, 0)
network.batch_size = 128
network.input_embedders_parameters["observation"].initializer = "orthogonal"
network.middleware_parameters.initializer = "orthogonal"
# The shrinking region keeps the last updates from undoing a good policy. Each None is fitted to the action space.
projection = cl.KLProjectionParameters(mean_bound=cl.LinearSchedule(0.03, 0.001), cov_bound=None)
network.heads_parameters = [
    cl.NormalizedVHeadParameters(name="v"),
    cl.TrustRegionPPOHeadParameters(projection=projection, initial_std=None, std_floor=None, full_covariance=None),
]

agent.input_filter = cl.InputFilter()
agent.input_filter.add_observation_filter("observation", "normalize", cl.ObservationNormalizationFilter(-10, 10))

graph_manager = cl.BasicRLGraphManager(
    agent_params=agent,
    env_params=cl.GymVectorEnvironment(level="Pendulum-v1", num_envs=8),
    schedule_params=cl.ScheduleParameters(
        improve_steps=cl.EnvironmentSteps(204_800),
        steps_between_evaluation_periods=cl.EnvironmentSteps(8192),
        final_evaluation_episodes=100,
    ),
    preset_validation_params=cl.PresetValidationParameters(test=True, min_reward_threshold=-200),
)
