"""Every online agent, small and set up so that a few dozen steps exercise all of its settings."""

import pytest
from harness import manager, shrunk, slow_but_for

import coach_lite as cl

Q_LEARNERS = ["DQN", "DDQN", "CategoricalDQN", "QuantileRegressionDQN", "RainbowDQN", "BootstrappedDQN"]
Q_LEARNERS += ["MixedMonteCarlo", "PAL", "NStepQ", "PQN"]
PPOS = ["ClippedPPO", "PPO", "TrustRegionPPO"]
CONTINUOUS = ["DDPG", "TD3", "SoftActorCritic", "NAF", "TD7", "TQC", "CrossQ"]
AGENTS = [*Q_LEARNERS, "NEC", "DFP", "PolicyGradients", "ActorCritic", "ACER", *PPOS, *CONTINUOUS]
SLOW_AGENTS = ["TD7", "TQC", "CrossQ"]
"""Those whose generated cases are left out of the quick tests."""
EXHAUSTIVE = [pytest.mark.slow, pytest.mark.exhaustive]
AGENT_CASES = slow_but_for(set(AGENTS) - set(SLOW_AGENTS), AGENTS)

_QUICK = {
    "num_steps_between_copying_online_weights_to_target": cl.TrainingSteps(2),
    "num_steps_between_gradient_updates": 4,
    "apply_gradients_every_x_episodes": 2,
    "num_transitions_to_start_replay": 8,
    "use_accumulated_reward_as_measurement": True,
    "goal_vector": [1],
    "dnd_size": 12,
    "number_of_knn": 3,
}


def small_run(name, level=None):
    agent = shrunk(getattr(cl, f"{name}AgentParameters")(), width=8, batch_size=8, rollout=16)
    for field, value in _QUICK.items():
        if hasattr(agent.algorithm, field) and (agent.component().uses_targets or "target" not in field):
            setattr(agent.algorithm, field, value)
    if name == "PolicyGradients":
        agent.algorithm.num_steps_between_gradient_updates = 40
    elif not agent.component().on_policy and hasattr(agent.algorithm, "num_consecutive_playing_steps"):
        agent.algorithm.num_consecutive_playing_steps = cl.EnvironmentSteps(8)
    for network in agent.network_wrappers.values():
        network.learning_rate = 0.03
        for head in network.heads_parameters:
            head.num_output_head_copies = min(head.num_output_head_copies, 3)
    # Episodes of one length would all have CartPole's same return, and leave REINFORCE nothing to learn.
    level = level or ("Pendulum-v1" if name in (*CONTINUOUS, "PolicyGradients") else "CartPole-v1")
    return manager(agent, level, steps=32, heatup=0 if agent.component().on_policy else 16, max_episode_steps=7)
