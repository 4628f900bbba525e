"""Behaviour cloning of a scripted expert on Pendulum-v1."""

import coach_lite as cl
from coach_lite.data.experts import pendulum_expert

agent = cl.BCAgentParameters()
agent.memory.load_memory_from_file_path = cl.ScriptedDataset(pendulum_expert, steps=20_000)

network = agent.network_wrappers["main"]
network.input_embedders_parameters["observation"].scheme = [cl.Dense(64)]
network.middleware_parameters.scheme = [cl.Dense(64)]
network.learning_rate = cl.LinearSchedule(3e-3, 0)
network.batch_size = 128

graph_manager = cl.BatchRLGraphManager(
    agent_params=agent,
    env_params=cl.GymVectorEnvironment(level="Pendulum-v1"),
    schedule_params=cl.ScheduleParameters(
        improve_steps=cl.TrainingSteps(12_000), steps_between_evaluation_periods=cl.TrainingSteps(1000)
    ),
    preset_validation_params=cl.PresetValidationParameters(test=True, min_reward_threshold=-230),
)
