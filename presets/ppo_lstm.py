"""Recurrent PPO on CartPole-v1 with the velocities hidden, so that it must remember how the pole moved."""

import coach_lite as cl

agent = cl.ClippedPPOAgentParameters()
agent.algorithm.num_consecutive_playing_steps = cl.EnvironmentSteps(1024)
agent.algorithm.discount = 0.98
agent.algorithm.beta_entropy = 0

network = agent.network_wrappers["main"]
network.input_embedders_parameters["observation"].scheme = [cl.Dense(64)]
network.middleware_parameters = cl.LSTMMiddlewareParameters(scheme=cl.MiddlewareScheme.Empty, number_of_lstm_cells=32)
network.learning_rate = cl.LinearSchedule(1e-3, 0)
network.optimizer_epsilon = 1e-5
network.adam_optimizer_beta2 = 0.999
network.clip_gradients = 0.5
network.batch_size = 256

agent.input_filter = cl.InputFilter()
agent.input_filter.add_observation_filter("observation", "normalize", cl.ObservationNormalizationFilter())
agent.input_filter.add_reward_filter("normalize", cl.ReturnNormalizationFilter())

graph_manager = cl.BasicRLGraphManager(
    agent_params=agent,
    env_params=cl.GymVectorEnvironment(
        level="CartPole-v1", num_envs=8, wrappers=["coach_lite.environments.tasks.hidden_velocities:HideVelocities"]
    ),
    schedule_params=cl.ScheduleParameters(
        improve_steps=cl.EnvironmentSteps(307_200),
        steps_between_evaluation_periods=cl.EnvironmentSteps(4096),
    ),
    preset_validation_params=cl.PresetValidationParameters(test=True, min_reward_threshold=475),
)
