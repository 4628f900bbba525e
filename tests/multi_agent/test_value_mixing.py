import numpy as np
import pytest
import torch
from gymnasium.spaces import Box, Discrete
from harness import trained
from scripted_games import ParallelEnv, Shifts, dqn, game, stored

import coach_lite as cl
from coach_lite.heads.mixer import MixingWeights


def test_a_team_keeps_in_step_and_knows_who_is_there():
    trainer = trained(game(Shifts, {"*": dqn(cl.VDNAgentParameters)}, steps=12))
    early = stored(trainer, "agents", 3, 5)
    assert [row[1:3] for row in early] == [(1, 0.5), (2, 0.5), (0, 0.5), (0, 0.5), (0, 0.5)]
    assert [row[4] for row in early] == [False] * 4 + [True]
    batch = trainer.memory.batch(torch.arange(6)[None], torch.zeros(6).long())
    present = [[1, 1, 0], [1, 1, 0], [0, 1, 0], [0, 1, 1], [0, 1, 1]]
    assert batch.observation["teammates"].tolist() == [*present, present[0]]
    assert batch.next_observation["teammates"].tolist()[:5] == [*present[1:], [0, 1, 1]]


@pytest.mark.parametrize("head", [cl.QHeadParameters(), cl.QuantileRegressionQHeadParameters()], ids=["q", "quantiles"])
def test_the_loss_of_vdn_on_known_values(head, device):
    agent = dqn(cl.VDNAgentParameters)
    network = agent.network_wrappers["main"]
    network.heads_parameters, network.learning_rate = [head], 0
    network.replace_mse_with_huber_loss = isinstance(head, cl.QuantileRegressionQHeadParameters)
    trainer = trained(game(Shifts, {"*": agent}, steps=20), device=device)
    for networks, value in ((trainer.agent.online, 2.0), (trainer.agent.targets, 3.0)):
        for name, weight in networks.named_parameters():
            weight.data.fill_(value * (name.endswith("bias") and ".heads." in name))
    batch = trainer.agent.sample(trainer.memory)
    present, rewards = np.array([2, 2, 1, 2, 2, 2]), np.array([11, 22, 30, 440, 550]) / 3
    step = batch.time.cpu().numpy() % 5
    error = np.abs(2 * present[step] - (rewards[step] + 0.5 * 3 * present[step + 1]))
    losses = trainer.agent.losses(batch)
    np.testing.assert_allclose(losses.priority.numpy(force=True), error, rtol=1e-5)
    expected = error - 0.5 if network.replace_mse_with_huber_loss else error**2
    np.testing.assert_allclose(next(iter(losses.terms.values())).numpy(force=True), expected, rtol=1e-5)


def test_the_mixer_on_known_weights():
    weights = MixingWeights(
        torch.tensor([[[1.0, 0.0], [2.0, 1.0]]]), torch.tensor([[0.0, -4.0]]), torch.tensor([[2.0, 3.0]]), torch.ones(1)
    )
    assert weights.mix(torch.tensor([[1.0, 3.0]])).item() == pytest.approx(2 * 7 + 3 * (np.exp(-1) - 1) + 1)


def test_a_higher_value_of_an_agent_never_lowers_that_of_the_team():
    agent = trained(game(Shifts, {"*": dqn(cl.QMIXAgentParameters)}, steps=2)).agent
    values = (5 * torch.randn(200, 3)).requires_grad_()
    cl.Pass({"observation": torch.randn(200, 2)})(agent.mixer)[0].mix(values).sum().backward()
    assert values.grad.min() >= 0 and values.grad.max() > 0


class TwoStepGame(ParallelEnv):
    """From QMIX's paper: the first action chooses between a sure 7 and a matrix whose best entry is 8."""

    metadata, possible_agents = {}, ["a", "b"]

    def observation_space(self, agent):
        return Box(0, 1, (3,))

    def action_space(self, agent):
        return Discrete(2)

    def state(self):
        return np.eye(3, dtype=np.float32)[self.room]

    def reset(self, seed=None, options=None):
        self.room, self.agents = 0, ["a", "b"]
        return dict.fromkeys(self.agents, self.state()), {}

    def step(self, actions):
        reward = [0, 7, [[0, 1], [1, 8]][actions["a"]][actions["b"]]][self.room]
        is_over, self.room = self.room > 0, 1 + actions["a"]
        return tuple(dict.fromkeys("ab", part) for part in (self.state(), reward, is_over, False, {}))


@pytest.mark.exhaustive
@pytest.mark.parametrize(("kind", "score"), [(cl.VDNAgentParameters, 7), (cl.QMIXAgentParameters, 8)])
def test_qmix_solves_the_two_step_game_that_vdn_cannot(kind, score, tmp_path):
    agent = kind(exploration=cl.EGreedyParameters(epsilon_schedule=1, evaluation_epsilon=0))
    agent.algorithm.num_steps_between_copying_online_weights_to_target = cl.TrainingSteps(100)
    agent.network_wrappers["main"].replace_mse_with_huber_loss = False
    result = game(TwoStepGame, {"*": agent}, steps=10_000).improve(tmp_path, quiet=True, threads=1)
    assert result["evaluation_return"] == score
