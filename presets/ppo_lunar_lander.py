"""PPO on LunarLander-v3. Needs the box2d extra."""

import coach_lite as cl

agent = cl.ClippedPPOAgentParameters()
agent.algorithm.num_consecutive_playing_steps = cl.EnvironmentSteps(4096)
agent.algorithm.discount = 0.999
agent.algorithm.gae_lambda = 0.98

network = agent.network_wrappers["main"]
network.input_embedders_parameters["observation"].scheme = [cl.Dense(64)]
network.middleware_parameters.scheme = [cl.Dense(64)]
network.learning_rate = cl.LinearSchedule(1e-3, 0)
network.optimizer_epsilon = 1e-5
network.adam_optimizer_beta2 = 0.999
network.batch_size = 256

agent.input_filter = cl.InputFilter()
agent.input_filter.add_observation_filter("observation", "normalize", cl.ObservationNormalizationFilter())
agent.input_filter.add_reward_filter("normalize", cl.ReturnNormalizationFilter())

graph_manager = cl.BasicRLGraphManager(
    agent_params=agent,
    env_params=cl.GymVectorEnvironment(level="LunarLander-v3", num_envs=16),
    schedule_params=cl.ScheduleParameters(
        improve_steps=cl.EnvironmentSteps(1_024_000),
        steps_between_evaluation_periods=cl.EnvironmentSteps(20_480),
    ),
    preset_validation_params=cl.PresetValidationParameters(test=True, min_reward_threshold=200),
)
