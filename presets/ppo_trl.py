"""PPO held in a trust region by projection instead of clipping. Tuned for Pendulum-v1."""

import coach_lite as cl

agent = cl.TrustRegionPPOAgentParameters()
agent.algorithm.discount = 0.95
agent.algorithm.num_consecutive_playing_steps = cl.EnvironmentSteps(2048)
agent.algorithm.optimization_epochs = 10

network = agent.network_wrappers["main"]
network.learning_rate = cl.LinearSchedule(1e-3, 0)
network.heads_parameters = [
    cl.VHeadParameters(),
    cl.TrustRegionPPOHeadParameters(projection=cl.KLProjectionParameters(mean_bound=0.03, cov_bound=1e-3)),
]

agent.input_filter = cl.InputFilter()
agent.input_filter.add_observation_filter("observation", "normalize", cl.ObservationNormalizationFilter())
agent.input_filter.add_reward_filter("normalize", cl.ReturnNormalizationFilter())

graph_manager = cl.BasicRLGraphManager(
    agent_params=agent,
    env_params=cl.GymVectorEnvironment(level="Pendulum-v1", num_envs=16),
    schedule_params=cl.ScheduleParameters(
        improve_steps=cl.EnvironmentSteps(204_800),
        steps_between_evaluation_periods=cl.EnvironmentSteps(8192),
        final_evaluation_episodes=100,
    ),
    preset_validation_params=cl.PresetValidationParameters(test=True, min_reward_threshold=-200),
)
