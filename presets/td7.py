"""TD7: TD3 with learned embeddings and prioritised replay. Tuned for Pendulum-v1."""

import coach_lite as cl

agent = cl.TD7AgentParameters()
agent.algorithm.discount = 0.98
# Values look one step further ahead with each copy, so a short run needs frequent ones.
agent.algorithm.num_steps_between_copying_online_weights_to_target = cl.TrainingSteps(25)
agent.memory.max_size = (cl.MemoryGranularity.Transitions, 100_000)

encoder = agent.network_wrappers["encoder"]
encoder.input_embedders_parameters["observation"].scheme = [cl.Dense(64)]
encoder.middleware_parameters.scheme = [cl.Dense(64)]
for network in agent.network_wrappers.values():
    network.middleware_parameters.units = 64
    network.heads_parameters[0].scheme = [cl.Dense(64), cl.Dense(64)]
    network.learning_rate = 1e-3
    network.batch_size = 64

graph_manager = cl.BasicRLGraphManager(
    agent_params=agent,
    env_params=cl.GymVectorEnvironment(level="Pendulum-v1", num_envs=4),
    schedule_params=cl.ScheduleParameters(
        heatup_steps=cl.EnvironmentSteps(1000),
        improve_steps=cl.EnvironmentSteps(30_000),
        steps_between_evaluation_periods=cl.EnvironmentSteps(1000),
    ),
    preset_validation_params=cl.PresetValidationParameters(test=True, min_reward_threshold=-200),
)
