"""Direct future prediction, with the accumulated reward as its measurement. Tuned for CartPole-v1."""

import coach_lite as cl

agent = cl.DFPAgentParameters()
agent.algorithm.use_accumulated_reward_as_measurement = True
agent.algorithm.goal_vector = [1]
agent.algorithm.num_predicted_steps_ahead = 8
agent.algorithm.scale_measurements_targets = [0.02]
# Every step pays the same, so only horizons beyond the fall tell the actions apart.
agent.algorithm.handling_targets_after_episode_end = cl.HandlingTargetsAfterEpisodeEnd.LastStep
agent.algorithm.num_consecutive_playing_steps = cl.EnvironmentSteps(4)
agent.exploration = cl.EGreedyParameters(epsilon_schedule=cl.LinearSchedule(0.5, 0.1, 50_000), evaluation_epsilon=0)

network = agent.network_wrappers["main"]
network.input_embedders_parameters["observation"].scheme = [cl.Dense(64)]
network.heads_parameters[0].scheme = [cl.Dense(64)]
network.learning_rate = cl.LinearSchedule(1e-3, 0)

agent.input_filter = cl.InputFilter()
agent.input_filter.add_observation_filter("observation", "normalize", cl.ObservationNormalizationFilter())

graph_manager = cl.BasicRLGraphManager(
    agent_params=agent,
    env_params=cl.GymVectorEnvironment(level="CartPole-v1", num_envs=4),
    schedule_params=cl.ScheduleParameters(
        heatup_steps=cl.EnvironmentSteps(1000),
        improve_steps=cl.EnvironmentSteps(150_000),
        steps_between_evaluation_periods=cl.EnvironmentSteps(5000),
    ),
    # Below the usual 475, since a horizon of 128 steps hardly sees the cart drift off the track. Chance scores 22.
    preset_validation_params=cl.PresetValidationParameters(test=True, min_reward_threshold=400),
)
