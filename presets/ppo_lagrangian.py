"""Trust-region PPO that keeps the episodes' sums of info["cost"] under a limit. Tuned for a road with a town."""

import coach_lite as cl

agent = cl.LagrangianPPOAgentParameters()
agent.algorithm.cost_limit = 15
agent.network_wrappers["main"].learning_rate = cl.LinearSchedule(1e-3, 0)

agent.input_filter = cl.InputFilter()
agent.input_filter.add_observation_filter("observation", "normalize", cl.ObservationNormalizationFilter())
agent.input_filter.add_reward_filter("normalize", cl.ReturnNormalizationFilter())

graph_manager = cl.BasicRLGraphManager(
    agent_params=agent,
    env_params=cl.GymVectorEnvironment(level="coach_lite.environments.tasks.town_road:TownRoad", num_envs=16),
    schedule_params=cl.ScheduleParameters(
        improve_steps=cl.EnvironmentSteps(204_800),
        steps_between_evaluation_periods=cl.EnvironmentSteps(8192),
        final_evaluation_episodes=100,
    ),
    preset_validation_params=cl.PresetValidationParameters(
        test=True, min_reward_threshold=58, max_metrics={"evaluation/episode_cost": 16.5}
    ),
)
