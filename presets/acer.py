"""Actor-critic with experience replay, held near its average policy. Tuned for CartPole-v1."""

import coach_lite as cl

agent = cl.ACERAgentParameters()
agent.algorithm.num_transitions_to_start_replay = 1000
agent.algorithm.max_KL_divergence = 0.01
agent.algorithm.beta_entropy = 0.001
agent.memory.max_size = (cl.MemoryGranularity.Transitions, 50_000)

network = agent.network_wrappers["main"]
network.input_embedders_parameters["observation"].scheme = [cl.Dense(64)]
network.middleware_parameters.scheme = [cl.Dense(64)]
network.use_separate_networks_per_head = True
network.learning_rate = cl.LinearSchedule(1e-3, 0)

agent.input_filter = cl.InputFilter()
agent.input_filter.add_reward_filter("rescale", cl.RewardRescaleFilter(rescale_factor=0.05))

graph_manager = cl.BasicRLGraphManager(
    agent_params=agent,
    env_params=cl.GymVectorEnvironment(level="CartPole-v1", num_envs=4),
    schedule_params=cl.ScheduleParameters(
        improve_steps=cl.EnvironmentSteps(150_000),
        steps_between_evaluation_periods=cl.EnvironmentSteps(5000),
    ),
    preset_validation_params=cl.PresetValidationParameters(test=True, min_reward_threshold=475),
)
