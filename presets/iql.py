"""Implicit Q-learning on Pendulum-v1, from a controller that acts at random 60% of the time."""

import coach_lite as cl
from coach_lite.data.experts import pendulum_expert

agent = cl.IQLAgentParameters()
agent.algorithm.discount = 0.98
agent.algorithm.rate_for_copying_weights_to_target = 0.02
agent.algorithm.inverse_temperature = 0.3  # a step of this task costs up to 16
agent.memory.load_memory_from_file_path = cl.ScriptedDataset(pendulum_expert, steps=30_000, epsilon=0.6)

for name in ("policy", "value"):
    agent.network_wrappers[name].input_embedders_parameters["observation"].scheme = [cl.Dense(64)]
    agent.network_wrappers[name].middleware_parameters.scheme = [cl.Dense(64)]
agent.network_wrappers["q"].heads_parameters[0].scheme = [cl.Dense(64), cl.Dense(64)]
for network in agent.network_wrappers.values():
    network.learning_rate = cl.LinearSchedule(2e-3, 0)
    network.batch_size = 128

graph_manager = cl.BatchRLGraphManager(
    agent_params=agent,
    env_params=cl.GymVectorEnvironment(level="Pendulum-v1"),
    schedule_params=cl.ScheduleParameters(
        improve_steps=cl.TrainingSteps(25_000), steps_between_evaluation_periods=cl.TrainingSteps(1000)
    ),
    preset_validation_params=cl.PresetValidationParameters(test=True, min_reward_threshold=-300),
)
