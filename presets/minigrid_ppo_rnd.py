"""PPO with a bonus for novel observations, for MiniGrid. It needs the minigrid package."""

import coach_lite as cl

agent = cl.RNDPPOAgentParameters()
agent.algorithm.optimization_epochs = 4
# A policy that stays random gets out of loops by chance, which its evaluation cannot. So both incentives fade.
agent.algorithm.bonus_weight = cl.LinearSchedule(1, 0)
agent.algorithm.beta_entropy = cl.LinearSchedule(0.01, 0)

for network in agent.network_wrappers.values():
    network.input_embedders_parameters["observation"].scheme = [cl.Dense(64)]
    network.batch_size = 128
network = agent.network_wrappers["main"]
network.middleware_parameters.scheme = [cl.Dense(64)]
network.learning_rate = cl.LinearSchedule(1e-3, 0)
network.optimizer_epsilon = 1e-5
network.clip_gradients = 0.5

agent.input_filter = cl.InputFilter()
agent.input_filter.add_observation_filter("observation", "normalize", cl.ObservationNormalizationFilter())
agent.input_filter.add_reward_filter("normalize", cl.ReturnNormalizationFilter())

graph_manager = cl.BasicRLGraphManager(
    agent_params=agent,
    env_params=cl.GymVectorEnvironment(
        level="minigrid:MiniGrid-UnlockPickup-v0", ignored_observations=["mission"], num_envs=16
    ),
    schedule_params=cl.ScheduleParameters(improve_steps=cl.EnvironmentSteps(600_000), final_evaluation_episodes=100),
)
