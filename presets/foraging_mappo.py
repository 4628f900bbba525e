"""mappo on level-based foraging, where two agents must lift each food together. Needs the foraging extra."""

import coach_lite as cl

graph_manager = cl.load_preset("mappo")
graph_manager.name = "foraging_mappo"
graph_manager.env_params = cl.PettingZooEnvironment("coach_lite.environments.tasks.foraging:Foraging", num_envs=32)
graph_manager.schedule_params.improve_steps = cl.EnvironmentSteps(1_600_000)
graph_manager.schedule_params.steps_between_evaluation_periods = cl.EnvironmentSteps(32_000)
graph_manager.schedule_params.evaluation_steps = cl.EnvironmentEpisodes(32)
graph_manager.vis_params.steps_between_metrics = 16_000
graph_manager.preset_validation_params.min_reward_threshold = 0.9

agent = graph_manager.agents_params["*"]
agent.algorithm.num_consecutive_playing_steps = cl.EnvironmentSteps(8192)
agent.algorithm.optimization_epochs = 4
agent.algorithm.discount = 0.97
agent.algorithm.beta_entropy = 0.005
network = agent.network_wrappers["main"]
network.batch_size = 512
network.input_embedders_parameters["observation"].scheme = [cl.Dense(128)]
network.input_embedders_parameters["observation"].activation_function = "relu"
network.middleware_parameters.activation_function = "relu"
