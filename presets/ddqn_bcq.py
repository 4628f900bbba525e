"""Discrete BCQ on CartPole-v1, from a controller that acts at random 80% of the time."""

import coach_lite as cl
from coach_lite.data.experts import cart_pole_expert

agent = cl.DDQNBCQAgentParameters()
agent.memory.load_memory_from_file_path = cl.ScriptedDataset(cart_pole_expert, steps=30_000, epsilon=0.8)

for network in agent.network_wrappers.values():
    for embedder in network.input_embedders_parameters.values():
        embedder.scheme = cl.EmbedderScheme.Empty
    network.middleware_parameters.scheme = [cl.Dense(64), cl.Dense(64)]
    network.learning_rate = cl.LinearSchedule(1e-3, 0)
    network.batch_size = 128

graph_manager = cl.BatchRLGraphManager(
    agent_params=agent,
    env_params=cl.GymVectorEnvironment(level="CartPole-v1"),
    schedule_params=cl.ScheduleParameters(
        improve_steps=cl.TrainingSteps(15_000), steps_between_evaluation_periods=cl.TrainingSteps(1000)
    ),
    preset_validation_params=cl.PresetValidationParameters(test=True, min_reward_threshold=100),
)
