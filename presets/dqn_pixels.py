"""DQN that learns to catch a falling ball from 36x36 pixels."""

import coach_lite as cl

agent = cl.DQNAgentParameters()
agent.algorithm.discount = 0.9
agent.algorithm.num_consecutive_playing_steps = cl.EnvironmentSteps(8)
agent.algorithm.num_steps_between_copying_online_weights_to_target = cl.EnvironmentSteps(400)
agent.exploration = cl.EGreedyParameters(epsilon_schedule=cl.LinearSchedule(1, 0.1, 8000), evaluation_epsilon=0)
agent.memory.max_size = (cl.MemoryGranularity.Transitions, 20_000)

network = agent.network_wrappers["main"]
network.input_embedders_parameters["observation"].scheme = [cl.Conv2d(8, 6, 6), cl.Conv2d(16, 3, 1)]
network.middleware_parameters.scheme = [cl.Dense(64)]
network.learning_rate = 2e-3

graph_manager = cl.BasicRLGraphManager(
    agent_params=agent,
    env_params=cl.GymVectorEnvironment(level="coach_lite.environments.tasks.catch:Catch", num_envs=8),
    schedule_params=cl.ScheduleParameters(
        heatup_steps=cl.EnvironmentSteps(1000),
        improve_steps=cl.EnvironmentSteps(50_000),
        steps_between_evaluation_periods=cl.EnvironmentSteps(1000),
    ),
    # Chance scores -0.67, and catching every ball 1.
    preset_validation_params=cl.PresetValidationParameters(test=True, min_reward_threshold=0.95),
)
