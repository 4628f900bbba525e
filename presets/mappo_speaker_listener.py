"""mappo for two unlike agents: one sees the goal and speaks, and the other listens and moves. Needs the mpe extra."""

import coach_lite as cl

graph_manager = cl.load_preset("mappo")
graph_manager.name = "mappo_speaker_listener"
graph_manager.env_params.level = "mpe2.simple_speaker_listener_v4:parallel_env"
graph_manager.separate_policies = True
graph_manager.preset_validation_params.min_reward_threshold = -20

agent = graph_manager.agents_params["*"]
agent.algorithm.num_consecutive_playing_steps = cl.EnvironmentSteps(800)
agent.network_wrappers["main"].batch_size = 100
