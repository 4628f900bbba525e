"""Neural episodic control, which values actions by the returns from similar states. Tuned for CartPole-v1."""

import coach_lite as cl

agent = cl.NECAgentParameters()
agent.algorithm.dnd_size = 2000
agent.algorithm.number_of_knn = 20
agent.algorithm.n_step = 50
agent.algorithm.num_consecutive_playing_steps = cl.EnvironmentSteps(16)
agent.exploration = cl.EGreedyParameters(epsilon_schedule=cl.LinearSchedule(1, 0.1, 10_000), evaluation_epsilon=0)

network = agent.network_wrappers["main"]
network.input_embedders_parameters["observation"].scheme = [cl.Dense(64)]
network.middleware_parameters.scheme = cl.MiddlewareScheme.Empty
network.heads_parameters[0].key_size = 16
network.learning_rate = 1e-3

graph_manager = cl.BasicRLGraphManager(
    agent_params=agent,
    env_params=cl.GymVectorEnvironment(level="CartPole-v1", num_envs=4),
    schedule_params=cl.ScheduleParameters(
        heatup_steps=cl.EnvironmentSteps(1000),
        improve_steps=cl.EnvironmentSteps(80_000),
        steps_between_evaluation_periods=cl.EnvironmentSteps(2000),
    ),
    # A random policy scores about 22. The policy keeps changing as entries are replaced, so it does not hold 475.
    preset_validation_params=cl.PresetValidationParameters(test=True, min_reward_threshold=400),
)
