import gymnasium
import numpy as np
import pytest
import torch
from agents.policy_tasks import close, run, set_output, small, with_lstm
from harness import manager, trained

import coach_lite as cl
from coach_lite.testing import check_agent


def rnd(rollout=4, learning_rate=0, **algorithm):
    return small(cl.RNDPPOAgentParameters, rollout, rollout, learning_rate, **algorithm)


@pytest.mark.parametrize("ending", ["terminated", "truncated"])
def test_the_advantage_and_the_losses_have_their_known_values(ending):
    settings = {"discount": 0.25, "bonus_discount": 0.5, "gae_lambda": 1, "bonus_weight": 3}
    trainer = run(rnd(**settings), steps=4, episodes=[[0, 8], [0, 0, 0]], ending=ending)
    agent = trainer.agent
    set_output(agent.prediction.head.output, *[1.0] * 64)
    set_output(agent.random_features.head.output, *[2.0, -2.0] * 32)
    agent.bonus_scale.moments.scale.fill_(0.4)  # so each step's bonus is 0.4 * (1 + 9) / 2
    agent.value = lambda observation, critic=None: (observation["observation"][:, 0] + 1) * 4 * (critic is not None)
    rollout = trainer.memory.everything()
    with torch.no_grad():
        rollout.extras |= agent.annotate(rollout)
    # The values are 4, 8, 4 and 8, and 12 after each episode's second step. Only a time limit ends the trace.
    targets = np.array([4.5, 5, 6, 8] if ending == "terminated" else [6, 8, 6, 8], float)
    close(rollout.extras["bonus"]["value_target"], targets.tolist())
    close(rollout.extras["advantage"], ([2, 8, 0, 0] + 3 * (targets - [4, 8, 4, 8])).tolist())
    close(agent.predictor_losses(rollout).terms["prediction"], [5.0] * 4)
    set_output(agent.bonus_critic.head.values, 1)
    close(agent.losses(rollout).terms["bonus_value"], ((targets - 1) ** 2).tolist())


def test_the_bonus_is_divided_by_the_deviation_of_its_sums_across_episodes():
    trainer = run(rnd(bonus_discount=0.5), steps=4, episodes=[[0, 0]])
    novelty = trainer.memory.annotations["novelty"].tolist()
    sums = [sum(0.5 ** (now - then) * novelty[then] for then in range(now + 1)) for now in range(4)]
    assert float(trainer.agent.bonus_scale(torch.ones(1))) == pytest.approx(1 / np.std(sums), rel=1e-2)


def test_what_has_been_seen_grows_less_novel_than_what_has_not_and_the_random_features_stay():
    before, after = (run(rnd(8, 0.01, predictor_period=1), steps=steps) for steps in (0, 80))
    agent, rollout = after.agent, after.memory.everything()
    seen = agent.novelty(rollout).max()
    rollout.next_observation["observation"] += 10
    assert agent.novelty(rollout).min() > 3 * seen
    features = [cl.Pass(rollout.observation)(trainer.agent.random_features)[0] for trainer in (before, after)]
    assert torch.equal(*features)


def test_the_predictor_learns_in_one_update_of_each_period():
    assert run(rnd(predictor_period=3), steps=0).learner.cycle == ["main update", "main update", "update"]


class Screen(gymnasium.Env):
    observation_space = gymnasium.spaces.Dict(
        pixels=gymnasium.spaces.Box(0, 255, (4, 4, 3), np.uint8), room=gymnasium.spaces.Discrete(3)
    )
    action_space = gymnasium.spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        return self.observation_space.sample(), {}

    def step(self, action):
        return self.observation_space.sample(), 0.0, False, False, {}


def test_pixels_are_standardised_for_the_bonus_and_not_divided_again():
    trainer = run(rnd(), Screen, steps=4)
    main, novelty = trainer.policy.describe().split("novelty")
    assert "/255" in main and "/255" not in novelty and "one-hot" in novelty
    pixels = trainer.agent.normalizer(trainer.memory.everything().next_observation)["pixels"]
    close(pixels.std(0, correction=0), torch.ones(4, 4, 3), 1e-3)


@pytest.mark.parametrize(
    ("path", "value"),
    [
        ("use_separate_networks_per_head", False),
        ("heads_parameters.0.num_features", 3),
        ("heads_parameters.1.loss_weight", 2),
    ],
)
def test_a_network_that_cannot_measure_novelty_is_refused(path, value):
    with pytest.raises(cl.SettingError, match=f"novelty.{path}"):
        trained(manager(rnd()).override({f"novelty.{path}": value}))


def test_it_learns_on_a_tensor_environment():
    graph_manager = manager(rnd(8, 0.01), steps=16)
    graph_manager.env_params = cl.TensorEnvironment(level="CartPole-v1", num_envs=2)
    assert trained(graph_manager).metrics()["loss/prediction"] > 0


@pytest.mark.slow
@pytest.mark.exhaustive
def test_it_passes_the_checks_with_a_trust_region_and_recurrent_networks():
    agent = with_lstm(rnd(learning_rate=0.01, clip_likelihood_ratio_using_epsilon=None))
    agent.network_wrappers["main"].heads_parameters[1] = cl.TrustRegionPPOHeadParameters()
    check_agent(agent, compiled=False)
