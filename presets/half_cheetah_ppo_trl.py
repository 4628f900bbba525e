"""Trust-region PPO with a full covariance, tuned for HalfCheetah."""

import coach_lite as cl

graph_manager = cl.load_preset("mujoco_ppo_trl")
graph_manager.name = "half_cheetah_ppo_trl"
graph_manager.env_params.level = "HalfCheetah-v4"
agent = graph_manager.agent_params
agent.algorithm.gae_lambda = 0.855
head = agent.network_wrappers["main"].heads_parameters[1]
head.initial_std, head.full_covariance = 0.464, True
head.projection.mean_bound = cl.LinearSchedule(0.03, 0.0031)
