"""DQN with hindsight replay on 20-bit flipping, where chance almost never finds a reward."""

import coach_lite as cl

agent = cl.DQNAgentParameters()
agent.memory = cl.EpisodicHindsightExperienceReplayParameters(max_size=(cl.MemoryGranularity.Transitions, 100_000))
agent.algorithm.discount = 0.9
agent.algorithm.double_q = True
agent.algorithm.num_consecutive_playing_steps = cl.EnvironmentSteps(16)
agent.algorithm.num_steps_between_copying_online_weights_to_target = cl.EnvironmentSteps(1000)
agent.exploration = cl.EGreedyParameters(epsilon_schedule=0.2, evaluation_epsilon=0)

network = agent.network_wrappers["main"]
network.input_embedders_parameters = {
    "observation": cl.InputEmbedderParameters(scheme=[cl.Dense(128)], input_offset=0.5),
    "achieved_goal": None,  # it repeats the observation
}
network.middleware_parameters.scheme = cl.MiddlewareScheme.Empty
network.learning_rate = cl.LinearSchedule(2e-3, 0)
network.batch_size = 128

graph_manager = cl.BasicRLGraphManager(
    agent_params=agent,
    env_params=cl.GymVectorEnvironment(level="coach_lite.environments.tasks.bit_flip:BitFlip", num_envs=16),
    schedule_params=cl.ScheduleParameters(
        heatup_steps=cl.EnvironmentSteps(1600),
        improve_steps=cl.EnvironmentSteps(400_000),
        steps_between_evaluation_periods=cl.EnvironmentSteps(8000),
    ),
    # A failure scores -20, and the best play -9 on average.
    preset_validation_params=cl.PresetValidationParameters(test=True, min_reward_threshold=-10),
)
