"""atari_ppo with larger updates and shorter traces, so that a CPU can train it on Pong. Needs the atari extra."""

import coach_lite as cl

graph_manager = cl.load_preset("atari_ppo")
graph_manager.name = "pong_ppo"
graph_manager.schedule_params.improve_steps = cl.EnvironmentSteps(1_843_200)
graph_manager.schedule_params.steps_between_evaluation_periods = None

agent = graph_manager.agent_params
agent.algorithm.optimization_epochs = 3
agent.algorithm.clip_likelihood_ratio_using_epsilon = 0.2
agent.algorithm.gae_lambda = 0.85
network = agent.network_wrappers["main"]
network.learning_rate = cl.LinearSchedule(6e-4, 0)
network.input_embedders_parameters["observation"].initializer = "orthogonal"
network.middleware_parameters.initializer = "orthogonal"
