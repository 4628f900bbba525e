"""N-step Q-learning from short rollouts of 16 environments, with no replay. Tuned for CartPole-v1."""

import coach_lite as cl

agent = cl.NStepQAgentParameters()
agent.algorithm.num_steps_between_gradient_updates = 8
agent.algorithm.num_steps_between_copying_online_weights_to_target = cl.EnvironmentSteps(2000)
agent.exploration = cl.EGreedyParameters(epsilon_schedule=cl.LinearSchedule(1, 0.1, 100_000), evaluation_epsilon=0)

network = agent.network_wrappers["main"]
network.input_embedders_parameters["observation"].scheme = [cl.Dense(64)]
network.middleware_parameters.scheme = [cl.Dense(64)]
network.learning_rate = cl.LinearSchedule(3e-3, 0)

graph_manager = cl.BasicRLGraphManager(
    agent_params=agent,
    env_params=cl.GymVectorEnvironment(level="CartPole-v1", num_envs=16),
    schedule_params=cl.ScheduleParameters(
        improve_steps=cl.EnvironmentSteps(800_000),
        steps_between_evaluation_periods=cl.EnvironmentSteps(16_000),
    ),
    preset_validation_params=cl.PresetValidationParameters(test=True, min_reward_threshold=475),
)
