"""PPO for a team, with one shared policy and a critic that sees the whole game. Needs the mpe extra."""

import coach_lite as cl

agent = cl.ClippedPPOAgentParameters()
agent.algorithm.num_consecutive_playing_steps = cl.EnvironmentSteps(4800)
agent.algorithm.optimization_epochs = 10
agent.algorithm.discount = 0.95
agent.algorithm.gae_lambda = 0.9
agent.algorithm.beta_entropy = 0.01

network = agent.network_wrappers["main"]
network.learning_rate = cl.LinearSchedule(1e-3, 0)
network.batch_size = 480
network.input_embedders_parameters["observation"].initializer = "orthogonal"
network.middleware_parameters.initializer = "orthogonal"
network.heads_parameters = [cl.NormalizedVHeadParameters(name="v"), cl.PPOHeadParameters()]

agent.input_filter = cl.InputFilter()
agent.input_filter.add_observation_filter("observation", "normalize", cl.ObservationNormalizationFilter(-10, 10))

graph_manager = cl.MultiAgentGraphManager(
    agents_params={"*": agent},
    env_params=cl.PettingZooEnvironment(level="mpe2.simple_spread_v4:parallel_env", num_envs=16),
    central_critic=True,
    schedule_params=cl.ScheduleParameters(
        improve_steps=cl.EnvironmentSteps(240_000),
        steps_between_evaluation_periods=cl.EnvironmentSteps(9600),
        final_evaluation_episodes=100,
    ),
    vis_params=cl.VisualizationParameters(steps_between_metrics=3200),
    preset_validation_params=cl.PresetValidationParameters(test=True, min_reward_threshold=-20),
)
