"""DQN that learns tic-tac-toe by self-play, until no sequence of moves beats it. Needs the pettingzoo extra."""

import coach_lite as cl

agent = cl.DDQNAgentParameters()
agent.algorithm.discount = 0.95
agent.algorithm.num_consecutive_playing_steps = cl.EnvironmentSteps(24)
agent.algorithm.num_steps_between_copying_online_weights_to_target = cl.TrainingSteps(200)
agent.memory.max_size = 100_000
# Both sides keep making mistakes, so that the agent also meets the positions that good play never reaches.
agent.exploration = cl.EGreedyParameters(epsilon_schedule=cl.LinearSchedule(0.8, 0.4), evaluation_epsilon=0)

network = agent.network_wrappers["main"]
network.learning_rate = cl.LinearSchedule(2e-3, 0)
network.batch_size = 128
network.replace_mse_with_huber_loss = False
network.input_embedders_parameters["observation"] = cl.InputEmbedderParameters(scheme=[cl.Dense(128)])
network.middleware_parameters.scheme = [cl.Dense(128)]

graph_manager = cl.MultiAgentGraphManager(
    agents_params={"*": agent},
    env_params=cl.PettingZooEnvironment(level="classic/tictactoe-v3", num_envs=32),
    agent_ids=False,  # each player sees its own marks first, so one policy suits both seats
    self_play=cl.SelfPlayParameters(latest_share=0.75),
    schedule_params=cl.ScheduleParameters(
        improve_steps=cl.EnvironmentSteps(480_000),
        steps_between_evaluation_periods=cl.EnvironmentSteps(24_000),
        evaluation_steps=cl.EnvironmentEpisodes(50),
        final_evaluation_episodes=200,
    ),
    vis_params=cl.VisualizationParameters(steps_between_metrics=4000),
    preset_validation_params=cl.PresetValidationParameters(test=True, min_reward_threshold=0.85),
)
