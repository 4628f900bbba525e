"""PPO for a team, with one shared policy and a critic that sees the whole game. Needs the mpe extra."""

import coach_lite as cl

agent = cl.ClippedPPOAgentParameters()
agent.algorithm.num_consecutive_playing_steps = cl.EnvironmentSteps(2400)  # steps of the agents that share the policy
agent.algorithm.optimization_epochs = 8
agent.algorithm.discount = 0.95
agent.algorithm.gae_lambda = 0.9
agent.algorithm.beta_entropy = 0.01

network = agent.network_wrappers["main"]
network.learning_rate = cl.LinearSchedule(2e-3, 0)
network.batch_size = 300
network.input_embedders_parameters["observation"].scheme = [cl.Dense(64)]
network.input_embedders_parameters["observation"].initializer = "orthogonal"
network.middleware_parameters.scheme = [cl.Dense(64)]
network.middleware_parameters.initializer = "orthogonal"
network.optimizer_epsilon = 1e-5
network.adam_optimizer_beta2 = 0.999
network.heads_parameters = [cl.NormalizedVHeadParameters(name="v"), cl.PPOHeadParameters(output_gain=0.01)]

agent.input_filter = cl.InputFilter()
agent.input_filter.add_observation_filter("observation", "normalize", cl.ObservationNormalizationFilter(-10, 10))

graph_manager = cl.MultiAgentGraphManager(
    agents_params={"*": agent},
    # The critic gets all observations joined. MPE's state() is the same, but computes them a second time.
    env_params=cl.PettingZooEnvironment("mpe2.simple_spread_v4:parallel_env", num_envs=16, use_state_method=False),
    central_critic=True,
    schedule_params=cl.ScheduleParameters(
        improve_steps=cl.EnvironmentSteps(160_000),
        steps_between_evaluation_periods=cl.EnvironmentSteps(6400),
        final_evaluation_episodes=100,
    ),
    vis_params=cl.VisualizationParameters(steps_between_metrics=3200),
    preset_validation_params=cl.PresetValidationParameters(test=True, min_reward_threshold=-20),
)
