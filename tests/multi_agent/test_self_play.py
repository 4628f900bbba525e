import pytest
import torch
from harness import trained
from scripted_games import Nim, Shifts, dqn, game, plays_perfectly

import coach_lite as cl
from coach_lite.loop.trainer import Trainer
from coach_lite.multi_agent.self_play import outcome, rating_after


def test_ratings_follow_elo():
    assert rating_after(1200, 1200, 1) == 1204 and rating_after(1200, 1200, 0.5) == 1200
    assert rating_after(1600, 1200, 0) == pytest.approx(1600 - 8 * 10 / 11)
    assert outcome({"a": 1, "b": 3, "c": 2}, ["a", "b"], ["c", "absent"]) == {"wins": 0, "draws": 1, "losses": 0}


def test_against_a_copy_only_the_drawn_seat_learns_and_a_game_keeps_its_opponent():
    self_play = cl.SelfPlayParameters(latest_share=0, steps_between_copies=40, pool_size=3)
    settings = game(Shifts, {"*y": dqn(), "late": dqn()}, steps=400, num_envs=4, self_play=self_play).revalidated()
    with Trainer(settings, threads=1) as trainer:
        trainer.begin()
        pool, games_of_late, weights = trainer.collector._self_play, 0, set()
        while not trainer.finished:
            games_of_late += pool._team_in.sum()
            playing = [pool._opponents[number] for number in pool._opponent_in]
            before = [next(opponent.players[0].policy.parameters()).clone() for opponent in playing]
            for _ in range(4):
                trainer.step()
            for opponent, weight in zip(playing, before, strict=True):
                assert torch.equal(next(opponent.players[0].policy.parameters()), weight)
            weights.add(before[0].sum().item())
            trainer.step()
        row = trainer.metrics()
    assert 25 < games_of_late < 55 and len(weights) > 3 and len(pool._pool) == 3
    assert (row["late/steps"], row["y/steps"]) == (2 * games_of_late, 7 * (80 - games_of_late))
    assert row["training/wins"] == games_of_late / 80 and "training/rating" in row


def test_the_present_policy_can_take_every_seat():
    row = trained(game(Shifts, {"*": dqn()}, self_play=cl.SelfPlayParameters(latest_share=1))).metrics()
    assert row["agents/steps"] == 8 * 9 and "training/rating" not in row


def test_a_match_gives_each_side_each_seat(tmp_path):
    settings = game(Nim, {"*": dqn()}, arguments={"stones": 1}, self_play=cl.SelfPlayParameters())
    policies = cl.train(settings, out=tmp_path, eager=True, quiet=True)
    for opponent in (None, "random", plays_perfectly, policies, tmp_path):
        result = cl.evaluate(policies, 6, opponent=opponent)
        assert result["returns"] == [1, -1] * 3 and result["metrics"]["evaluation/wins"] == 0.5
    assert policies.result["evaluation_return"] == 0 and cl.evaluate(policies, 3)["returns"] == [1, -1] * 2


def test_a_run_is_even_with_itself_however_much_it_explored(tmp_path):
    agent = dqn()
    agent.exploration = cl.EGreedyParameters(epsilon_schedule=1, evaluation_epsilon=0)
    settings = game(Nim, {"*": agent}, arguments={"stones": 8}, self_play=cl.SelfPlayParameters())
    policies = cl.train(settings, out=tmp_path, eager=True, quiet=True)
    returns = cl.evaluate(policies, 24, opponent=tmp_path)["returns"]
    assert returns == [returns[0], -returns[0]] * 12
    exploring = cl.SavedPolicyParameters(tmp_path, deterministic=False)
    assert cl.evaluate(policies, 24, opponent=exploring)["returns"] != returns


PRESET = """
import coach_lite as cl
from scripted_games import Nim, dqn, game

def rival(observation):
    return {action}

graph_manager = game(Nim, {{"*": dqn()}}, arguments={{"stones": 8}})
"""


def test_an_opponent_is_the_present_function_and_not_the_runs_copy(tmp_path):
    file, run = tmp_path / "duel.py", tmp_path / "run"
    file.write_text(PRESET.format(action=0))
    cl.load_preset(file).improve(run, eager=True, quiet=True)
    file.write_text(PRESET.format(action=77))
    with pytest.raises(cl.RunError, match="77"):
        cl.evaluate(run, 2, preset=run, opponent=f"{file}:rival")


@pytest.mark.slow
def test_self_play_learns_nim(tmp_path):
    agent = cl.DQNAgentParameters(exploration=cl.EGreedyParameters(epsilon_schedule=0.5, evaluation_epsilon=0))
    agent.algorithm.num_steps_between_copying_online_weights_to_target = cl.TrainingSteps(50)
    agent.algorithm.num_consecutive_playing_steps = cl.EnvironmentSteps(8)
    network = agent.network_wrappers["main"]
    network.learning_rate, network.middleware_parameters.scheme = 3e-3, "Empty"
    self_play = cl.SelfPlayParameters(steps_between_copies=200, pool_size=3)
    settings = game(Nim, {"*": agent}, 4000, 16, {"stones": 8}, self_play=self_play, agent_ids=False)
    settings.improve(tmp_path, eager=True, quiet=True)
    policy = cl.load_policy(tmp_path, preset=settings)
    assert [policy.act({"observation": left}, [1, 1]) for left in (2, 4, 5, 7, 8)] == [1, 0, 1, 0, 1]
