"""Rainbow: C51 with dueling, noisy layers, double Q, n-step and prioritised replay. Tuned for CartPole-v1."""

import coach_lite as cl

agent = cl.RainbowDQNAgentParameters()
agent.algorithm.discount = 0.995
agent.algorithm.v_min = 0
agent.algorithm.v_max = 200  # a reward of 1 for ever, at this discount
agent.algorithm.n_step = 5
agent.algorithm.num_consecutive_playing_steps = cl.EnvironmentSteps(2)
agent.algorithm.num_steps_between_copying_online_weights_to_target = cl.EnvironmentSteps(100)
agent.memory.max_size = (cl.MemoryGranularity.Transitions, 100_000)
agent.memory.beta = cl.LinearSchedule(0.4, 1)

network = agent.network_wrappers["main"]
network.input_embedders_parameters["observation"].scheme = [cl.Dense(64)]
network.heads_parameters[0].scheme = [cl.Dense(64)]
network.learning_rate = cl.LinearSchedule(3e-3, 0)
network.batch_size = 64

graph_manager = cl.BasicRLGraphManager(
    agent_params=agent,
    env_params=cl.GymVectorEnvironment(level="CartPole-v1", num_envs=4),
    schedule_params=cl.ScheduleParameters(
        heatup_steps=cl.EnvironmentSteps(1000),
        improve_steps=cl.EnvironmentSteps(100_000),
        steps_between_evaluation_periods=cl.EnvironmentSteps(2000),
    ),
    preset_validation_params=cl.PresetValidationParameters(test=True, min_reward_threshold=475),
)
