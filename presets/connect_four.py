"""DQN that learns connect four by self-play, with a small convolutional network. Needs the pettingzoo extra."""

import coach_lite as cl

agent = cl.DDQNAgentParameters()
agent.algorithm.discount = 0.95
agent.algorithm.n_step = 2
agent.algorithm.num_consecutive_playing_steps = cl.EnvironmentSteps(32)
agent.algorithm.num_steps_between_copying_online_weights_to_target = cl.TrainingSteps(300)
agent.memory.max_size = 500_000
agent.exploration = cl.EGreedyParameters(epsilon_schedule=cl.LinearSchedule(0.3, 0.05), evaluation_epsilon=0)

network = agent.network_wrappers["main"]
network.learning_rate = cl.LinearSchedule(1e-3, 0)
network.batch_size = 128
network.replace_mse_with_huber_loss = False
# Any four in a row lie within a window of four by four squares.
network.input_embedders_parameters["observation"].scheme = [cl.Conv2d(96, 4)]
network.middleware_parameters.scheme = [cl.Dense(128), cl.Dense(128)]
network.heads_parameters = [cl.QHeadParameters(dueling=True)]

graph_manager = cl.MultiAgentGraphManager(
    agents_params={"*": agent},
    env_params=cl.PettingZooEnvironment(level="classic/connect_four-v3", num_envs=64),
    agent_ids=False,  # each player sees its own pieces first, so one policy suits both seats
    self_play=cl.SelfPlayParameters(steps_between_copies=100_000, latest_share=0.8),
    schedule_params=cl.ScheduleParameters(
        improve_steps=cl.EnvironmentSteps(4_000_000),
        steps_between_evaluation_periods=cl.EnvironmentSteps(200_000),
        evaluation_steps=cl.EnvironmentEpisodes(50),
        final_evaluation_episodes=500,
    ),
    vis_params=cl.VisualizationParameters(steps_between_metrics=50_000),
    preset_validation_params=cl.PresetValidationParameters(test=True, min_reward_threshold=0.96),
)
