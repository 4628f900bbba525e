"""REINFORCE, with the mean return from each timestep as its baseline. Tuned for CartPole-v1."""

import coach_lite as cl

agent = cl.PolicyGradientsAgentParameters()

network = agent.network_wrappers["main"]
network.input_embedders_parameters["observation"].scheme = [cl.Dense(64)]
network.middleware_parameters.scheme = [cl.Dense(64)]
network.learning_rate = cl.LinearSchedule(3e-3, 0)

agent.input_filter = cl.InputFilter()
agent.input_filter.add_observation_filter("observation", "normalize", cl.ObservationNormalizationFilter())

graph_manager = cl.BasicRLGraphManager(
    agent_params=agent,
    env_params=cl.GymVectorEnvironment(level="CartPole-v1", num_envs=4),
    schedule_params=cl.ScheduleParameters(
        improve_steps=cl.EnvironmentSteps(300_000),
        steps_between_evaluation_periods=cl.EnvironmentSteps(10_000),
    ),
    preset_validation_params=cl.PresetValidationParameters(test=True, min_reward_threshold=475),
)
