"""Soft actor-critic with the settings of its paper, for MuJoCo. A GPU trains it several times faster."""

import coach_lite as cl

agent = cl.SoftActorCriticAgentParameters()
for network in agent.network_wrappers.values():
    network.optimizer_epsilon = 1e-8
    network.adam_optimizer_beta2 = 0.999

graph_manager = cl.BasicRLGraphManager(
    agent_params=agent,
    env_params=cl.GymVectorEnvironment(level="HalfCheetah-v4", num_envs=4),
    schedule_params=cl.ScheduleParameters(
        heatup_steps=cl.EnvironmentSteps(10_000),
        improve_steps=cl.EnvironmentSteps(990_000),
        steps_between_evaluation_periods=cl.EnvironmentSteps(90_000),
        evaluation_steps=cl.EnvironmentEpisodes(5),
    ),
    vis_params=cl.VisualizationParameters(steps_between_metrics=10_000),
)
