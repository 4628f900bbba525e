"""Behaviour cloning of a scripted expert on CartPole-v1."""

import coach_lite as cl
from coach_lite.data.experts import cart_pole_expert

agent = cl.BCAgentParameters()
agent.memory.load_memory_from_file_path = cl.ScriptedDataset(cart_pole_expert, steps=10_000, epsilon=0.1)

network = agent.network_wrappers["main"]
network.input_embedders_parameters["observation"].scheme = [cl.Dense(64)]
network.middleware_parameters.scheme = [cl.Dense(64)]
network.learning_rate = 1e-3
network.batch_size = 64

graph_manager = cl.BatchRLGraphManager(
    agent_params=agent,
    env_params=cl.GymVectorEnvironment(level="CartPole-v1"),
    schedule_params=cl.ScheduleParameters(
        improve_steps=cl.TrainingSteps(3000), steps_between_evaluation_periods=cl.TrainingSteps(250)
    ),
    train_to_eval_ratio=1,
    preset_validation_params=cl.PresetValidationParameters(test=True, min_reward_threshold=475),
)
