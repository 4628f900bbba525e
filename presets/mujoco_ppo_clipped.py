"""Clipped PPO for MuJoCo, with the networks, filters and schedule of mujoco_ppo_trl."""

import coach_lite as cl

graph_manager = cl.load_preset("mujoco_ppo_trl")
graph_manager.name = "mujoco_ppo_clipped"
agent = graph_manager.agent_params
agent.algorithm.clip_likelihood_ratio_using_epsilon = cl.LinearSchedule(0.2, 0.01)
agent.network_wrappers["main"].heads_parameters[1] = cl.PPOHeadParameters(initial_std=0.5)
