"""The recipe of ppo_trl with clipping in place of the projection, to compare the two on your task."""

import coach_lite as cl

graph_manager = cl.load_preset("ppo_trl")
graph_manager.name = "ppo_without_projection"
agent = graph_manager.agent_params
agent.algorithm.clip_likelihood_ratio_using_epsilon = cl.LinearSchedule(0.2, 0.01)
head = cl.PPOHeadParameters(initial_std=None, std_floor=None, full_covariance=None)
agent.network_wrappers["main"].heads_parameters[1] = head
