"""Trust-region PPO for MuJoCo, which may break a speed limit in 25 steps of an episode. Tuned on HalfCheetah."""

import coach_lite as cl

agent = cl.LagrangianPPOAgentParameters()
agent.algorithm.cost_limit = 25
network = agent.network_wrappers["main"]
network.learning_rate = cl.LinearSchedule(3e-4, 0)
network.batch_size = 128
network.heads_parameters[1].initial_std = 0.5

agent.input_filter = cl.InputFilter()
agent.input_filter.add_observation_filter("observation", "normalize", cl.ObservationNormalizationFilter(-10, 10))
agent.input_filter.add_reward_filter("normalize", cl.ReturnNormalizationFilter())

graph_manager = cl.BasicRLGraphManager(
    agent_params=agent,
    env_params=cl.GymVectorEnvironment(
        level="HalfCheetah-v4",
        wrappers=[("coach_lite.environments.tasks.speed_limit:SpeedLimit", {"limit": 2.0})],
        num_envs=4,
    ),
    schedule_params=cl.ScheduleParameters(improve_steps=cl.EnvironmentSteps(1_000_000)),
    vis_params=cl.VisualizationParameters(steps_between_metrics=10_000),
)
