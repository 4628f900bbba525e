"""Truncated quantile critics with sb3-contrib's settings, for MuJoCo. A GPU trains it several times faster."""

import coach_lite as cl

agent = cl.TQCAgentParameters()
agent.algorithm.top_quantiles_to_drop_per_net = 5  # for Hopper; the other tasks take the default of 2

graph_manager = cl.BasicRLGraphManager(
    agent_params=agent,
    env_params=cl.GymVectorEnvironment(level="Hopper-v4", num_envs=4),
    schedule_params=cl.ScheduleParameters(
        heatup_steps=cl.EnvironmentSteps(10_000),
        improve_steps=cl.EnvironmentSteps(990_000),
        steps_between_evaluation_periods=cl.EnvironmentSteps(45_000),
        evaluation_steps=cl.EnvironmentEpisodes(5),
    ),
    vis_params=cl.VisualizationParameters(steps_between_metrics=5000),
)
