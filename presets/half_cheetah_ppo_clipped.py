"""Clipped PPO, tuned for HalfCheetah with the same budget as half_cheetah_ppo_trl."""

import coach_lite as cl

graph_manager = cl.load_preset("mujoco_ppo_clipped")
graph_manager.name = "half_cheetah_ppo_clipped"
graph_manager.env_params.level = "HalfCheetah-v4"
agent = graph_manager.agent_params
agent.algorithm.gae_lambda = 0.865
agent.algorithm.clip_likelihood_ratio_using_epsilon = cl.LinearSchedule(0.2, 0.0129)
agent.network_wrappers["main"].heads_parameters[1].initial_std = 0.252
