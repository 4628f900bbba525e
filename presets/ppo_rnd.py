"""PPO with a bonus for novel observations. Tuned for a chain whose far end random actions do not reach."""

import coach_lite as cl

agent = cl.RNDPPOAgentParameters()
agent.algorithm.optimization_epochs = 4

for network in agent.network_wrappers.values():
    network.input_embedders_parameters["observation"].scheme = [cl.Dense(64)]
    network.batch_size = 128
network = agent.network_wrappers["main"]
network.middleware_parameters.scheme = [cl.Dense(64)]
network.learning_rate = cl.LinearSchedule(3e-4, 0)
network.optimizer_epsilon = 1e-5
network.clip_gradients = 0.5

agent.input_filter = cl.InputFilter()
agent.input_filter.add_observation_filter("observation", "normalize", cl.ObservationNormalizationFilter())
agent.input_filter.add_reward_filter("normalize", cl.ReturnNormalizationFilter())

graph_manager = cl.BasicRLGraphManager(
    agent_params=agent,
    env_params=cl.GymVectorEnvironment(
        level="coach_lite.environments.tasks.exploration_chain:SparseChain", num_envs=16
    ),
    schedule_params=cl.ScheduleParameters(
        improve_steps=cl.EnvironmentSteps(307_200),
        steps_between_evaluation_periods=cl.EnvironmentSteps(8192),
    ),
    preset_validation_params=cl.PresetValidationParameters(test=True, min_reward_threshold=9),
)
