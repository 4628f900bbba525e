"""PPO on an Atari game, with one network below the policy and the value. Needs the atari extra."""

import coach_lite as cl

agent = cl.ClippedPPOAgentParameters()
agent.algorithm.num_consecutive_playing_steps = cl.EnvironmentSteps(1024)
agent.algorithm.optimization_epochs = 4
agent.algorithm.clip_likelihood_ratio_using_epsilon = 0.1
agent.network_wrappers["main"] = cl.NetworkParameters(
    heads_parameters=[cl.VHeadParameters(loss_weight=0.5), cl.PPOHeadParameters()],
    learning_rate=cl.LinearSchedule(2.5e-4, 0),
    optimizer_epsilon=1e-5,
    adam_optimizer_beta2=0.999,
    clip_gradients=0.5,
    batch_size=256,
)

graph_manager = cl.BasicRLGraphManager(
    agent_params=agent,
    env_params=cl.Atari(level="ALE/Pong-v5", num_envs=8, terminal_on_life_loss=True),
    schedule_params=cl.ScheduleParameters(
        improve_steps=cl.EnvironmentSteps(10_000_000),
        steps_between_evaluation_periods=cl.EnvironmentSteps(256_000),
    ),
)
