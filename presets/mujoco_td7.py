"""TD7 with the settings of its paper, for MuJoCo. A GPU trains it many times faster."""

import coach_lite as cl

agent = cl.TD7AgentParameters()

graph_manager = cl.BasicRLGraphManager(
    agent_params=agent,
    env_params=cl.GymVectorEnvironment(level="HalfCheetah-v4", num_envs=4),
    schedule_params=cl.ScheduleParameters(
        heatup_steps=cl.EnvironmentSteps(25_000),
        improve_steps=cl.EnvironmentSteps(975_000),
        steps_between_evaluation_periods=cl.EnvironmentSteps(25_000),
        evaluation_steps=cl.EnvironmentEpisodes(5),
    ),
    vis_params=cl.VisualizationParameters(steps_between_metrics=5000),
)
