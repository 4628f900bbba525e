"""DQN as a Coach preset would set it up: default networks, one environment, and an update at every step."""

from coach_lite import (
    BasicRLGraphManager,
    DQNAgentParameters,
    EnvironmentEpisodes,
    EnvironmentSteps,
    GymVectorEnvironment,
    LinearSchedule,
    MemoryGranularity,
    PresetValidationParameters,
    ScheduleParameters,
)

schedule_params = ScheduleParameters()
schedule_params.heatup_steps = EnvironmentSteps(1000)
schedule_params.improve_steps = EnvironmentEpisodes(250)
schedule_params.steps_between_evaluation_periods = EnvironmentEpisodes(10)
schedule_params.evaluation_steps = EnvironmentEpisodes(1)

agent_params = DQNAgentParameters()
agent_params.algorithm.num_consecutive_playing_steps = EnvironmentSteps(1)
agent_params.algorithm.num_steps_between_copying_online_weights_to_target = EnvironmentSteps(100)
agent_params.network_wrappers["main"].learning_rate = 2.5e-4
agent_params.network_wrappers["main"].replace_mse_with_huber_loss = False
agent_params.memory.max_size = (MemoryGranularity.Transitions, 40_000)
agent_params.exploration.epsilon_schedule = LinearSchedule(1.0, 0.01, 10_000)

graph_manager = BasicRLGraphManager(
    agent_params=agent_params,
    env_params=GymVectorEnvironment(level="CartPole-v0"),
    schedule_params=schedule_params,
    preset_validation_params=PresetValidationParameters(
        test=True, min_reward_threshold=150, max_episodes_to_achieve_reward=250
    ),
)
