"""Q-learning with values that are quadratic in a continuous action. Tuned for Pendulum-v1."""

import coach_lite as cl

agent = cl.NAFAgentParameters()
agent.algorithm.discount = 0.98
agent.algorithm.num_consecutive_training_steps = 1
agent.algorithm.rate_for_copying_weights_to_target = 0.01
agent.exploration = cl.TruncatedNormalParameters(noise_schedule=0.2, evaluation_noise=0)
agent.memory.max_size = (cl.MemoryGranularity.Transitions, 100_000)

network = agent.network_wrappers["main"]
network.input_embedders_parameters["observation"].scheme = [cl.Dense(64)]
network.middleware_parameters.scheme = [cl.Dense(64)]
network.learning_rate = cl.LinearSchedule(1e-3, 0)
network.batch_size = 64

agent.input_filter = cl.InputFilter()
agent.input_filter.add_reward_filter("rescale", cl.RewardRescaleFilter(rescale_factor=0.1))

graph_manager = cl.BasicRLGraphManager(
    agent_params=agent,
    env_params=cl.GymVectorEnvironment(level="Pendulum-v1", num_envs=4),
    schedule_params=cl.ScheduleParameters(
        heatup_steps=cl.EnvironmentSteps(1000),
        improve_steps=cl.EnvironmentSteps(60_000),
        steps_between_evaluation_periods=cl.EnvironmentSteps(2000),
    ),
    # The mark of the actor-critics on this task. Chance scores about -1,200.
    preset_validation_params=cl.PresetValidationParameters(test=True, min_reward_threshold=-200),
)
