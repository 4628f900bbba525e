"""Soft actor-critic with a learned temperature. It learns small tasks such as Pendulum and LunarLander."""

import coach_lite as cl

agent = cl.SoftActorCriticAgentParameters()
agent.algorithm.rate_for_copying_weights_to_target = 0.01
agent.memory.max_size = (cl.MemoryGranularity.Transitions, 100_000)

policy, q = agent.network_wrappers["policy"], agent.network_wrappers["q"]
policy.input_embedders_parameters["observation"].scheme = [cl.Dense(64)]
policy.middleware_parameters.scheme = [cl.Dense(64)]
q.heads_parameters = [cl.SACQHeadParameters(scheme=[cl.Dense(64), cl.Dense(64)])]
for network in (policy, q):
    network.learning_rate = 1e-3
    network.batch_size = 64

graph_manager = cl.BasicRLGraphManager(
    agent_params=agent,
    env_params=cl.GymVectorEnvironment(level="Pendulum-v1", num_envs=4),
    schedule_params=cl.ScheduleParameters(
        heatup_steps=cl.EnvironmentSteps(1000),
        improve_steps=cl.EnvironmentSteps(200_000),
        steps_between_evaluation_periods=cl.EnvironmentSteps(4000),
    ),
    preset_validation_params=cl.PresetValidationParameters(test=True, min_reward_threshold=-200),
)
