"""Wolpertinger on InvertedPendulum-v5, whose force is cut into 100,000 discrete actions."""

import coach_lite as cl

agent = cl.WolpertingerAgentParameters()
agent.output_filter = cl.OutputFilter()
agent.output_filter.add_action_filter("discretization", cl.BoxDiscretization(100_000))
agent.algorithm.k = 10
agent.algorithm.rate_for_copying_weights_to_target = 0.01
agent.algorithm.action_penalty = 0.01
agent.exploration = cl.AdditiveNoiseParameters(noise_schedule=0.05)
agent.memory.max_size = (cl.MemoryGranularity.Transitions, 100_000)

for network in agent.network_wrappers.values():
    for embedder in network.input_embedders_parameters.values():
        embedder.scheme = cl.EmbedderScheme.Empty
    network.middleware_parameters.scheme = [cl.Dense(64), cl.Dense(64)]
    network.learning_rate = 1e-3
    network.batch_size = 64

graph_manager = cl.BasicRLGraphManager(
    agent_params=agent,
    env_params=cl.GymVectorEnvironment(level="InvertedPendulum-v5", num_envs=4),
    schedule_params=cl.ScheduleParameters(
        heatup_steps=cl.EnvironmentSteps(1000),
        improve_steps=cl.EnvironmentSteps(60_000),
        steps_between_evaluation_periods=cl.EnvironmentSteps(1000),
        evaluation_steps=cl.EnvironmentEpisodes(3),
    ),
    preset_validation_params=cl.PresetValidationParameters(test=True, min_reward_threshold=500),
)
