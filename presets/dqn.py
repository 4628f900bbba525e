"""DQN with epsilon-greedy exploration. It learns small tasks such as CartPole, Acrobot and LunarLander."""

import coach_lite as cl

agent = cl.DQNAgentParameters()
agent.algorithm.n_step = 5
agent.algorithm.num_consecutive_playing_steps = cl.EnvironmentSteps(2)
agent.algorithm.num_steps_between_copying_online_weights_to_target = cl.EnvironmentSteps(100)
agent.exploration = cl.EGreedyParameters(epsilon_schedule=cl.LinearSchedule(1, 0.05, 10_000), evaluation_epsilon=0)
agent.memory.max_size = (cl.MemoryGranularity.Transitions, 100_000)

network = agent.network_wrappers["main"]
network.input_embedders_parameters["observation"].scheme = [cl.Dense(64)]
network.middleware_parameters.scheme = [cl.Dense(64)]
network.learning_rate = cl.LinearSchedule(3e-3, 0)
network.replace_mse_with_huber_loss = False
network.batch_size = 64

graph_manager = cl.BasicRLGraphManager(
    agent_params=agent,
    env_params=cl.GymVectorEnvironment(level="CartPole-v1", num_envs=4),
    schedule_params=cl.ScheduleParameters(
        heatup_steps=cl.EnvironmentSteps(1000),
        improve_steps=cl.EnvironmentSteps(300_000),
        steps_between_evaluation_periods=cl.EnvironmentSteps(6000),
    ),
    preset_validation_params=cl.PresetValidationParameters(test=True, min_reward_threshold=475),
)
