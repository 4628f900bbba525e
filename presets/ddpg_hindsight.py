"""DDPG with hindsight replay, on a long way round a wall. It is the flat counterpart of hac."""

import coach_lite as cl

agent = cl.DDPGAgentParameters()
agent.memory = cl.EpisodicHindsightExperienceReplayParameters(max_size=300_000)
agent.algorithm.discount = 0.99
agent.algorithm.clip_critic_targets = (-100, 0)
agent.algorithm.rate_for_copying_weights_to_target = 0.05
agent.algorithm.action_penalty = 0.1
agent.algorithm.n_step = 3
agent.algorithm.num_consecutive_playing_steps = cl.EnvironmentSteps(4)
agent.exploration = cl.EGreedyParameters(epsilon_schedule=0.2, evaluation_epsilon=0)
agent.exploration.continuous_exploration_policy_parameters = cl.OUProcessParameters(theta=0.1, sigma=0.2, dt=1)

for network in agent.network_wrappers.values():
    for embedder in network.input_embedders_parameters.values():
        embedder.scheme = cl.EmbedderScheme.Empty
    network.middleware_parameters.scheme = [cl.Dense(64), cl.Dense(64)]
    network.learning_rate = 3e-3
    network.batch_size = 128

graph_manager = cl.BasicRLGraphManager(
    agent_params=agent,
    env_params=cl.GymVectorEnvironment(level="coach_lite.environments.tasks.point_maze:PointMaze", num_envs=16),
    schedule_params=cl.ScheduleParameters(
        heatup_steps=cl.EnvironmentSteps(3200),
        improve_steps=cl.EnvironmentSteps(200_000),
        steps_between_evaluation_periods=cl.EnvironmentSteps(10_000),
        evaluation_steps=cl.EnvironmentEpisodes(20),
        num_evaluation_envs=20,
    ),
    preset_validation_params=cl.PresetValidationParameters(test=True, min_reward_threshold=-90),
)
