"""CrossQ with the settings of its paper, for MuJoCo. Its wide critics call for a GPU."""

import coach_lite as cl

agent = cl.CrossQAgentParameters()
agent.network_wrappers["q"].heads_parameters[0].scheme = cl.renormalized_layers(2048, 2048)

graph_manager = cl.BasicRLGraphManager(
    agent_params=agent,
    env_params=cl.GymVectorEnvironment(level="HalfCheetah-v4", num_envs=4),
    schedule_params=cl.ScheduleParameters(
        heatup_steps=cl.EnvironmentSteps(5000),
        improve_steps=cl.EnvironmentSteps(995_000),
        steps_between_evaluation_periods=cl.EnvironmentSteps(25_000),
        evaluation_steps=cl.EnvironmentEpisodes(5),
    ),
    vis_params=cl.VisualizationParameters(steps_between_metrics=5000),
)
