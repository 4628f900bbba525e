"""Bootstrapped DQN on a chain whose reward lies too far away for epsilon-greedy exploration to find."""

import coach_lite as cl

agent = cl.BootstrappedDQNAgentParameters()
agent.algorithm.num_steps_between_copying_online_weights_to_target = cl.EnvironmentSteps(200)
agent.exploration = cl.BootstrappedParameters(
    epsilon_schedule=0, evaluation_epsilon=0, bootstrapped_data_sharing_probability=0.5
)
agent.memory.max_size = (cl.MemoryGranularity.Transitions, 100_000)

network = agent.network_wrappers["main"]
network.input_embedders_parameters["observation"].scheme = cl.EmbedderScheme.Empty
network.middleware_parameters.scheme = cl.MiddlewareScheme.Empty
network.heads_parameters = [cl.QHeadParameters(scheme=[cl.Dense(16)], num_output_head_copies=10)]
network.learning_rate = 1e-3

graph_manager = cl.BasicRLGraphManager(
    agent_params=agent,
    env_params=cl.GymVectorEnvironment(
        level="coach_lite.environments.tasks.exploration_chain:ExplorationChain",
        additional_simulator_parameters={"chain_length": 100},
        num_envs=4,
    ),
    schedule_params=cl.ScheduleParameters(
        improve_steps=cl.EnvironmentSteps(60_000),
        steps_between_evaluation_periods=cl.EnvironmentSteps(1000),
        evaluation_steps=cl.EnvironmentEpisodes(1),
    ),
    # Walking straight to the far end scores 10, and staying at the near end about 0.1.
    preset_validation_params=cl.PresetValidationParameters(test=True, min_reward_threshold=9.9),
)
