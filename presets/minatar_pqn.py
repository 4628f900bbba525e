"""PQN on a MinAtar game, with the settings of Gallici et al. (2025). Needs the minatar extra."""

import coach_lite as cl

agent = cl.PQNAgentParameters()
agent.algorithm.num_consecutive_playing_steps = cl.EnvironmentSteps(4096)
agent.exploration.epsilon_schedule = cl.LinearSchedule(1, 0.05, 1_000_000)

network = agent.network_wrappers["main"]
embedder = network.input_embedders_parameters["observation"]
embedder.scheme = [cl.Conv2d(16, 3)]
embedder.image_layout = "channels_last"
network.middleware_parameters.scheme = [cl.Dense(128)]

graph_manager = cl.BasicRLGraphManager(
    agent_params=agent,
    env_params=cl.GymVectorEnvironment(level="MinAtar/Breakout-v1", num_envs=128),
    schedule_params=cl.ScheduleParameters(improve_steps=cl.EnvironmentSteps(10_000_000), final_evaluation_episodes=100),
    vis_params=cl.VisualizationParameters(steps_between_metrics=100_000),
)
