"""PQN, which is Q-learning from 32 environments with no replay and no target network. Tuned for CartPole-v1."""

import coach_lite as cl

agent = cl.PQNAgentParameters()
agent.algorithm.num_consecutive_playing_steps = cl.EnvironmentSteps(1024)
agent.algorithm.optimization_epochs = 4
agent.algorithm.q_lambda = 0.9
agent.exploration.epsilon_schedule = cl.LinearSchedule(1, 0.1, 100_000)

network = agent.network_wrappers["main"]
network.input_embedders_parameters["observation"].scheme = [cl.Dense(64)]
network.middleware_parameters.scheme = [cl.Dense(64)]
network.learning_rate = cl.LinearSchedule(1e-3, 0)

graph_manager = cl.BasicRLGraphManager(
    agent_params=agent,
    env_params=cl.GymVectorEnvironment(level="CartPole-v1", num_envs=32),
    schedule_params=cl.ScheduleParameters(
        improve_steps=cl.EnvironmentSteps(512_000),
        steps_between_evaluation_periods=cl.EnvironmentSteps(20_480),
    ),
    preset_validation_params=cl.PresetValidationParameters(test=True, min_reward_threshold=475),
)
