"""Trust-region PPO for MuJoCo, tuned on Walker2d. Choose the task with --level."""

import coach_lite as cl

agent = cl.TrustRegionPPOAgentParameters()
network = agent.network_wrappers["main"]
network.learning_rate = cl.LinearSchedule(3e-4, 0)
network.input_embedders_parameters["observation"].initializer = "orthogonal"
network.middleware_parameters.initializer = "orthogonal"
# The shrinking region keeps the last updates from undoing a good gait, which the decaying rate alone does not.
projection = cl.KLProjectionParameters(mean_bound=cl.LinearSchedule(0.03, 0.001), cov_bound=3e-4)
network.heads_parameters = [
    cl.VHeadParameters(),
    cl.TrustRegionPPOHeadParameters(projection=projection, initial_std=0.5),
]

agent.input_filter = cl.InputFilter()
agent.input_filter.add_observation_filter("observation", "normalize", cl.ObservationNormalizationFilter(-10, 10))
agent.input_filter.add_reward_filter("normalize", cl.ReturnNormalizationFilter())

graph_manager = cl.BasicRLGraphManager(
    agent_params=agent,
    env_params=cl.GymVectorEnvironment(level="Hopper-v4", num_envs=8),
    schedule_params=cl.ScheduleParameters(improve_steps=cl.EnvironmentSteps(1_000_000), final_evaluation_episodes=10),
    vis_params=cl.VisualizationParameters(steps_between_metrics=10_000),
)
