"""CrossQ: soft actor-critic with batch renormalisation and no target networks. Tuned for Pendulum-v1."""

import coach_lite as cl

agent = cl.CrossQAgentParameters()
agent.algorithm.discount = 0.98
agent.memory.max_size = (cl.MemoryGranularity.Transitions, 100_000)

policy, q = agent.network_wrappers["policy"], agent.network_wrappers["q"]
policy.middleware_parameters.scheme = cl.renormalized_layers(64, 64)
q.heads_parameters[0].scheme = cl.renormalized_layers(128, 128)
for network in (policy, q):
    network.batch_size = 64

graph_manager = cl.BasicRLGraphManager(
    agent_params=agent,
    env_params=cl.GymVectorEnvironment(level="Pendulum-v1", num_envs=4),
    schedule_params=cl.ScheduleParameters(
        heatup_steps=cl.EnvironmentSteps(1000),
        improve_steps=cl.EnvironmentSteps(30_000),
        steps_between_evaluation_periods=cl.EnvironmentSteps(1000),
    ),
    preset_validation_params=cl.PresetValidationParameters(test=True, min_reward_threshold=-200),
)
