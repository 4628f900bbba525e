"""DQN on a card game that raises on an illegal action. The mask needs no setting."""

import coach_lite as cl

agent = cl.DQNAgentParameters()
agent.algorithm.discount = 0.9
agent.algorithm.num_steps_between_copying_online_weights_to_target = cl.EnvironmentSteps(500)
agent.exploration = cl.EGreedyParameters(epsilon_schedule=cl.LinearSchedule(1, 0.1, 10_000), evaluation_epsilon=0)
agent.memory.max_size = (cl.MemoryGranularity.Transitions, 50_000)

network = agent.network_wrappers["main"]
network.input_embedders_parameters["observation"].scheme = [cl.Dense(64)]
network.middleware_parameters.scheme = [cl.Dense(64)]
network.learning_rate = cl.LinearSchedule(2e-3, 0)
network.batch_size = 64

graph_manager = cl.BasicRLGraphManager(
    agent_params=agent,
    env_params=cl.GymVectorEnvironment(level="coach_lite.environments.tasks.card_picking:CardPicking", num_envs=8),
    schedule_params=cl.ScheduleParameters(
        heatup_steps=cl.EnvironmentSteps(1000),
        improve_steps=cl.EnvironmentSteps(100_000),
        steps_between_evaluation_periods=cl.EnvironmentSteps(4000),
    ),
    # Chance scores 2, and the best play 3.14.
    preset_validation_params=cl.PresetValidationParameters(test=True, min_reward_threshold=3.05),
)
