"""DQN on an Atari game, with the network of Mnih et al. (2015). Needs the atari extra, and 8 GB for its replay."""

import coach_lite as cl

agent = cl.DQNAgentParameters()
agent.algorithm.num_steps_between_copying_online_weights_to_target = cl.EnvironmentSteps(8000)
agent.exploration = cl.EGreedyParameters(epsilon_schedule=cl.LinearSchedule(1, 0.01, 250_000), evaluation_epsilon=0.001)
agent.network_wrappers["main"].learning_rate = 1e-4

graph_manager = cl.BasicRLGraphManager(
    agent_params=agent,
    env_params=cl.Atari(level="ALE/Pong-v5", num_envs=4),
    schedule_params=cl.ScheduleParameters(
        heatup_steps=cl.EnvironmentSteps(20_000),
        improve_steps=cl.EnvironmentSteps(10_000_000),
        steps_between_evaluation_periods=cl.EnvironmentSteps(250_000),
    ),
)
