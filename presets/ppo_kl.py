"""PPO with an adaptive KL penalty and a clipped critic. Tuned for CartPole-v1."""

import coach_lite as cl

agent = cl.PPOAgentParameters()
agent.algorithm.num_consecutive_playing_steps = cl.EnvironmentSteps(1024)
agent.algorithm.beta_entropy = 0

actor, critic = agent.network_wrappers["actor"], agent.network_wrappers["critic"]
critic.heads_parameters = [cl.PPOVHeadParameters()]
actor.learning_rate, critic.learning_rate = cl.LinearSchedule(5e-4, 0), 1e-3
for network in (actor, critic):
    network.input_embedders_parameters["observation"].scheme = [cl.Dense(64)]
    network.middleware_parameters.scheme = [cl.Dense(64)]

agent.input_filter = cl.InputFilter()
agent.input_filter.add_observation_filter("observation", "normalize", cl.ObservationNormalizationFilter())
agent.input_filter.add_reward_filter("normalize", cl.ReturnNormalizationFilter())

graph_manager = cl.BasicRLGraphManager(
    agent_params=agent,
    env_params=cl.GymVectorEnvironment(level="CartPole-v1", num_envs=8),
    schedule_params=cl.ScheduleParameters(
        improve_steps=cl.EnvironmentSteps(102_400),
        steps_between_evaluation_periods=cl.EnvironmentSteps(4096),
    ),
    preset_validation_params=cl.PresetValidationParameters(test=True, min_reward_threshold=475),
)
