"""Hierarchical actor-critic with two levels, on a long way round a wall. ddpg_hindsight is its flat counterpart."""

import coach_lite as cl


def level(horizon):
    """`horizon` is the most steps of its own that a level should need, and bounds its values."""
    agent = cl.HACDDPGAgentParameters()
    agent.algorithm.discount = 1 - 1 / horizon
    agent.algorithm.clip_critic_targets = (-horizon, 0)
    agent.algorithm.rate_for_copying_weights_to_target = 0.05
    agent.algorithm.action_penalty = 0.01
    agent.exploration = cl.EGreedyParameters(epsilon_schedule=0.2, evaluation_epsilon=0)
    for network in agent.network_wrappers.values():
        for embedder in network.input_embedders_parameters.values():
            embedder.scheme = cl.EmbedderScheme.Empty
        network.middleware_parameters.scheme = [cl.Dense(64), cl.Dense(64)]
        network.learning_rate = 3e-3
        network.batch_size = 128
    return agent


top = level(horizon=10)
top.memory = cl.EpisodicHRLHindsightExperienceReplayParameters(max_size=100_000)
top.algorithm.time_limit = 10
top.algorithm.sub_goal_testing_rate = 0.3
top.algorithm.num_consecutive_training_steps = 2

bottom = level(horizon=20)
bottom.memory.max_size = 300_000
bottom.algorithm.in_action_space = cl.GoalsSpace("achieved_goal", cl.ReachingGoal(0.1))
bottom.algorithm.num_consecutive_playing_steps = cl.EnvironmentSteps(8)

graph_manager = cl.HACGraphManager(
    agents_params=[top, bottom],
    consecutive_steps_to_run_non_top_levels=cl.EnvironmentSteps(20),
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
