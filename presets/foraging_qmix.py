"""QMIX on level-based foraging, where two agents must lift each food together. Needs the foraging extra."""

import coach_lite as cl

agent = cl.QMIXAgentParameters()
agent.algorithm.discount = 0.95
agent.algorithm.n_step = 3
agent.algorithm.num_consecutive_playing_steps = cl.EnvironmentSteps(64)  # steps of the two agents
agent.algorithm.num_steps_between_copying_online_weights_to_target = cl.TrainingSteps(100)
agent.memory = cl.PrioritizedExperienceReplayParameters(max_size=500_000)  # rewards are rare at first
agent.exploration = cl.EGreedyParameters(
    epsilon_schedule=cl.LinearSchedule(1, 0.05, decay_steps=300_000), evaluation_epsilon=0.02
)
agent.pre_network_filter = cl.InputFilter()
agent.pre_network_filter.add_observation_filter("observation", "normalize", cl.ObservationNormalizationFilter())

for network in agent.network_wrappers.values():
    network.learning_rate = cl.LinearSchedule(1e-3, 2e-4)
    network.batch_size = 128
    network.optimizer_epsilon = 1e-8
    network.adam_optimizer_beta2 = 0.999
    network.heads_parameters[0].output_gain = 0.1  # large first values would drown the first rewards
main = agent.network_wrappers["main"]
main.input_embedders_parameters["observation"].scheme = [cl.Dense(128)]
main.middleware_parameters.scheme = [cl.Dense(128)]

graph_manager = cl.MultiAgentGraphManager(
    agents_params={"*": agent},
    env_params=cl.PettingZooEnvironment("coach_lite.environments.tasks.foraging:Foraging", num_envs=32),
    schedule_params=cl.ScheduleParameters(
        heatup_steps=cl.EnvironmentSteps(20_000),
        improve_steps=cl.EnvironmentSteps(1_500_000),
        steps_between_evaluation_periods=cl.EnvironmentSteps(37_500),
        evaluation_steps=cl.EnvironmentEpisodes(32),
        final_evaluation_episodes=100,
    ),
    vis_params=cl.VisualizationParameters(steps_between_metrics=12_500),
    preset_validation_params=cl.PresetValidationParameters(test=True, min_reward_threshold=0.9),
)
