import numpy as np
import pytest
import torch
from agents.policy_tasks import Script, close, run, set_output, small, with_lstm
from environments.scripted import Counter, stepped
from harness import manager, trained, weights
from simulators import Isaac
from torch import tensor

import coach_lite as cl
from coach_lite.loop.trainer import Trainer
from coach_lite.runs import evaluator
from coach_lite.testing import check_agent

ROAD = "coach_lite.environments.tasks.town_road:TownRoad"


class Costly(Script):
    """Each step costs its number."""

    def step(self, action):
        return *super().step(action)[:4], {"cost": self.count}


def lagrangian(rollout=4, **algorithm):
    return small(cl.LagrangianPPOAgentParameters, rollout, rollout, learning_rate=0, **algorithm)


def test_running_sums_go_on_from_one_rollout_to_the_next():
    values, decay, carried = torch.rand(10, 2), torch.rand(10, 2).round() * 0.9, torch.zeros(2)
    expected = values.clone()
    for time in range(1, 10):
        expected[time] += decay[time - 1] * expected[time - 1]
    parts = [cl.running_sums(values[part], decay[part], carried) for part in (slice(3), slice(3, 4), slice(4, 10))]
    close(torch.cat(parts), expected)


def test_the_multiplier_follows_the_smoothed_relative_excess_and_is_never_negative():
    agent = run(lagrangian(cost_limit=10, integral_gain=0.1, proportional_gain=2), Costly, steps=0).agent
    multipliers = []
    for cost, is_measured in ((30.0, True), (0.0, False), (0.0, True), (0.0, True), (0.0, True)):
        agent.follow_cost(tensor(cost), tensor(is_measured))
        multipliers.append(float(agent.multiplier))
    assert multipliers == pytest.approx([0.05 + 2 * 0.5, 0.05 + 2 * 0.5, 0.05, 0, 0])  # smoothed: 20, 20, 10, 5, 2.5
    assert agent.integral == 0


def test_a_limit_of_0_is_kept_by_no_cost_and_broken_by_any():
    agent = run(lagrangian(cost_limit=0), Costly, steps=0).agent
    agent.follow_cost(tensor(0.0), tensor(True))
    assert agent.multiplier == 0
    agent.follow_cost(tensor(0.01), tensor(True))
    close(agent.multiplier, 1.1)


def test_an_episode_that_spans_rollouts_counts_once_and_whole():
    trainer = run(lagrangian(cost_limit=40), Costly, steps=12, episodes=[[0] * 10])
    close(trainer.agent.smoothed_cost, (40 + 55) / 2)
    close(trainer.agent.running_costs, [1 + 2])
    metrics = trainer.metrics()
    assert metrics["training/episode_cost"] == 55
    assert metrics["cost/multiplier"] == pytest.approx(1.1 * 7.5 / 47.5 / 3)  # the mean of three rounds


def test_running_episodes_count_once_they_break_the_limit_but_only_until_one_has_ended():
    endless = run(lagrangian(cost_limit=20), Costly, steps=8, episodes=[[0] * 99]).agent
    close(endless.smoothed_cost, (20 + 36) / 2)
    close(endless.multiplier, 1.1 * 8 / 28)
    close(run(lagrangian(cost_limit=20), Costly, steps=12, episodes=[[0], [0] * 99]).agent.smoothed_cost, (20 + 1) / 2)


def test_an_episode_that_is_cut_off_between_rollouts_adds_nothing_to_the_next():
    arguments = {"episodes": [[0] * 6]}
    with Trainer(manager(lagrangian(), Costly, 8, 1, additional_simulator_parameters=arguments), threads=1) as trainer:
        trainer.begin()
        while not trainer.finished:
            if trainer.counters.steps == 4:
                trainer.collector.environments.reset()
                trainer.collector.cut([0])
            trainer.step()
    close(trainer.agent.running_costs, [1 + 2 + 3 + 4])


def test_the_advantage_and_the_costs_loss_have_their_known_values():
    settings = {"discount": 0.5, "gae_lambda": 1, "initial_multiplier": 3, "integral_gain": 0, "proportional_gain": 0}
    trainer = run(lagrangian(**settings), Costly, steps=4, episodes=[[4, 0, 8, 2]])
    agent = trainer.agent
    set_output(agent.critic.head.values, 1)
    set_output(agent.cost_critic.head.values, 2)
    rollout = trainer.memory.everything()
    with torch.no_grad():
        rollout.extras |= agent.annotate(rollout)
    reward_advantage = (np.array([6.25, 4.5, 9, 2]) - 1) / np.std([4, 2, 9, 6.5])
    cost_advantage = np.array([3.25, 4.5, 5, 4]) / np.std([1, 2.5, 4.25, 6.125]) - 2
    close(rollout.extras["advantage"], ((reward_advantage - 3 * cost_advantage) / 4).tolist())
    close(agent.losses(rollout).terms["cost_value"], (cost_advantage**2).tolist())


def test_an_environment_without_the_chosen_key_is_refused():
    with pytest.raises(cl.RunError, match=r"learns from info\['fuel'\], but this step's info has no such key"):
        run(lagrangian(cost_key="fuel"), Costly)


@pytest.mark.parametrize("environment", [cl.TensorEnvironment(level="CartPole-v1"), cl.BatchedEnvironment(level=Isaac)])
def test_tensor_environments_and_batched_simulators_are_refused(environment):
    with pytest.raises(cl.SettingError, match=r"info\['cost'\], which is not read from tensor environments, batched"):
        trained(cl.BasicRLGraphManager(agent_params=lagrangian(), env_params=environment))


def test_a_batch_that_can_be_made_as_separate_environments_is_split():
    graph_manager = manager(lagrangian(), steps=8)
    graph_manager.env_params = stepped("native-next_step", Counter, batch_next_step=True)
    assert trained(graph_manager).metrics()["training/episode_cost"] == pytest.approx(4.2)


@pytest.mark.slow
def test_workers_give_the_same_run():
    agent = small(cl.LagrangianPPOAgentParameters, cost_limit=0.1)
    alone, shared = (trained(manager(agent, ROAD, num_workers=count, max_episode_steps=20)) for count in (0, 1))
    assert shared.agent.multiplier > 0 and torch.equal(weights(alone), weights(shared))


def test_the_best_policy_is_the_best_of_those_within_the_limit():
    def rank(score, cost):
        excess = evaluator._excess({"evaluation/episode_cost": cost}, {"cost": 10})
        return evaluator._rank({"steps": 0, "score": score, "excess_over_limits": excess}, "score")

    assert rank(9, 30) < rank(8, 11) < rank(1, 2) < rank(2, 10)


@pytest.mark.slow
def test_users_see_the_cost_of_the_evaluated_policy(tmp_path, capsys):
    graph_manager = manager(lagrangian(cost_limit=5), Costly, steps=8, num_envs=2)
    graph_manager.schedule_params.steps_between_evaluation_periods = cl.EnvironmentSteps(4)
    result = graph_manager.improve(tmp_path, eager=True)
    assert "Evaluation cost: 6" in capsys.readouterr().out
    assert result["limits"] == {"cost": {"mean": 6, "limit": 5}} and result["best"]["excess_over_limits"] == 1
    assert cl.evaluate(tmp_path, preset=graph_manager)["limits"] == result["limits"]
    assert cl.evaluate(tmp_path, preset=graph_manager, level=Script)["limits"]["cost"]["mean"] is None


@pytest.mark.slow
def test_the_cost_of_an_evaluation_that_is_cut_off_counts(tmp_path):
    graph_manager = manager(lagrangian(), Costly, steps=8, num_envs=2)
    graph_manager.schedule_params.max_evaluation_episode_steps = 2
    assert graph_manager.improve(tmp_path, eager=True)["limits"]["cost"]["mean"] == 1 + 2


@pytest.mark.slow
def test_a_run_is_not_evaluated_without_its_cost(tmp_path):
    graph_manager = manager(lagrangian(), Costly, steps=8, num_envs=2)
    graph_manager.evaluation_env_params = cl.GymVectorEnvironment(level=Script)
    with pytest.raises(cl.RunError, match=r"info\['cost'\], but this step's info has no such key"):
        graph_manager.improve(tmp_path, eager=True)


@pytest.mark.slow
@pytest.mark.parametrize(("most", "passes"), [(6, True), (5.9, False)])
def test_a_pass_mark_can_bound_the_cost(most, passes):
    graph_manager = manager(lagrangian(), Costly, steps=40, num_envs=2)
    graph_manager.schedule_params.steps_between_evaluation_periods = cl.EnvironmentSteps(4)
    limits = {"evaluation/episode_cost": most}
    graph_manager.preset_validation_params = cl.PresetValidationParameters(test=True, max_metrics=limits)
    assert cl.validate(graph_manager, eager=True).passed == passes


@pytest.mark.slow
@pytest.mark.exhaustive
def test_it_passes_the_checks_with_clipping_and_a_recurrent_network():
    agent = with_lstm(lagrangian(clip_likelihood_ratio_using_epsilon=0.2))
    agent.network_wrappers["main"].heads_parameters[1] = cl.PPOHeadParameters()
    agent.network_wrappers["main"].learning_rate = 0.01
    check_agent(agent, ROAD, compiled=False)


@pytest.mark.slow
@pytest.mark.exhaustive
@pytest.mark.parametrize("name", ["ppo_lagrangian", "ppo_rnd"])
def test_the_preset_passes_its_mark_and_exports(name, tmp_path):
    assert cl.validate(cl.load_preset(name), device="cpu", threads=1).passed
    cl.load_preset(name).override(steps=2048).improve(tmp_path / "run", device="cpu", threads=1)
    assert cl.export_onnx(tmp_path / "run", tmp_path / "policy.onnx")["largest_difference"] < 1e-4
