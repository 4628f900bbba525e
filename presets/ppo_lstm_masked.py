"""Recurrent PPO on a card game that raises on an illegal action. The mask needs no setting."""

import coach_lite as cl

graph_manager = cl.load_preset("ppo_lstm")
graph_manager.name = "ppo_lstm_masked"
graph_manager.env_params = cl.GymVectorEnvironment(
    level="coach_lite.environments.tasks.card_picking:CardPicking", num_envs=16
)
graph_manager.schedule_params.improve_steps = cl.EnvironmentSteps(102_400)
graph_manager.preset_validation_params.min_reward_threshold = 3.05  # chance scores 2, and the best play 3.14
