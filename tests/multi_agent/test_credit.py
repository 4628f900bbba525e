"""Each agent's memory holds the transitions that the rules of its game imply."""

from unittest import mock

import gymnasium
import numpy as np
import pytest
import torch
from harness import manager, trained
from scripted_games import Nim, ParallelEnv, Shifts, dqn, game, number, ppo, stored, takes_one

import coach_lite as cl
from coach_lite.loop import trainer as trainer_module, unit


def test_agents_that_die_early_or_join_late_get_their_own_episodes(device):
    trainer = trained(game(Shifts, {"*": dqn()}, steps=20), device=device)
    early = [(0, 1, 0.5, 1, False), (1, 2, 0, 2, True)]
    late = [(3, 400, 0.5, 4, False), (4, 500, 0.5, 5, True)]  # truncated, so it is bootstrapped from
    for copy in range(2):
        assert stored(trainer, "agents", 3 * copy, 4) == early * 2
        assert [row[1] for row in stored(trainer, "agents", 3 * copy + 1, 5)] == [10, 20, 30, 40, 50]
        assert stored(trainer, "agents", 3 * copy + 2, 4) == late * 2
    row = trainer.metrics()
    assert (row["steps"], row["episodes"], row["agents/steps"], row["agents/episodes"]) == (20, 4, 36, 12)
    assert row["training_return"] == (3 + 150 + 900) / 3


def test_a_transition_runs_from_turn_to_turn_and_the_loser_gets_its_last_reward(device):
    class Hesitant(cl.DQNAgent):
        def decide(self, forward):
            decision = super().decide(forward)
            return decision._replace(mask=decision.mask & (torch.arange(2, device=device) == 0))

    agent = dqn()
    with mock.patch.object(type(agent), "component", lambda _: Hesitant):
        trainer = trained(game(Nim, {"*": agent}, arguments={"fee": 0.25}, separate_policies=True), device=device)
    winner = [(5, -0.25, 0.5, 3, False), (3, -0.25, 0.5, 1, False), (1, 0.75, 0, 0, True)]
    loser = [(4, -0.25, 0.5, 2, False), (2, -1.25, 0, 0, True)]
    assert stored(trainer, "first", 1, 6) == winner * 2 and stored(trainer, "second", 1, 4) == loser * 2
    row = trainer.metrics()
    assert (row["first/training_return"], row["second/training_return"], row["episode_length"]) == (0.25, -1.5, 5)


@pytest.mark.parametrize(("level", "unit", "last"), [(Shifts, "steady", (1, 20, 0.5, 2, True)), (Nim, "first", None)])
def test_a_time_limit_truncates_with_what_is_owed(level, unit, last):
    others = {"early": "random", "late": "random"} if level is Shifts else {"second": takes_one}
    arguments = {"stones": 8, "fee": 0.25} if level is Nim else {}
    trainer = trained(game(level, {unit: dqn()} | others, arguments=arguments, env={"max_episode_steps": 2}))
    if last:
        assert stored(trainer, unit, 0, 2)[1] == last
    else:
        seen, reward, discount, following, done = stored(trainer, unit, 0, 1)[0]
        assert (seen, reward, discount, done) == (8, -0.25, 0.5, True) and following in (5, 6)


def test_a_central_critic_sees_the_state_and_the_actor_its_id():
    trainer = trained(game(Shifts, {"*": ppo()}, steps=10, central_critic=True))
    assert [row[::3] for row in stored(trainer, "agents", 2, 2, "global_state")] == [(103, 104), (104, 105)]
    assert [stored(trainer, "agents", lane, 1, "agent_id")[0][0] for lane in range(6)] == [0, 1, 2, 0, 1, 2]
    agent, seen = trainer.agent, trainer.memory.current()
    for key, moves_policy in (("global_state", False), ("agent_id", True)):
        other = seen | {key: (seen[key] + 1) % 3}
        chances = [agent.decide(cl.Pass(rows)).entropy() for rows in (seen, other)]
        assert torch.equal(*chances) != moves_policy and not torch.equal(agent.value(seen), agent.value(other))


def test_without_a_state_method_the_observations_are_joined():
    trainer = trained(game(Shifts, {"*": ppo()}, steps=10, central_critic=True, env={"use_state_method": False}))
    memory = trainer.memory
    states = memory.batch(torch.arange(5)[None], torch.ones(5).long()).observation["global_state"]
    assert states.tolist() == [[0, 0, 0], [1, 1, 0], [2, 2, 0], [0, 3, 3], [0, 4, 4]]
    trainer = trained(game(Nim, {"*": ppo()}, steps=2, central_critic=True))
    first = trainer.memory.stored(torch.zeros(1, 1).long(), torch.zeros(1).long())["global_state"][0]
    assert first.nonzero().flatten().tolist() == [5, 9 + 5]


class Walk(gymnasium.Env):
    observation_space, action_space = gymnasium.spaces.Box(-9, 9, (1,)), gymnasium.spaces.Discrete(2)

    def reset(self, seed=None, options=None):
        self.place = self.time = 0
        return number(0), {}

    def step(self, action):
        self.place, self.time = self.place + 2 * int(action) - 1, self.time + 1
        return number(self.place), self.place / 3, abs(self.place) == 3, self.time == 6, {}


class WalkAlone(ParallelEnv):
    metadata, possible_agents = {}, ["walker"]

    def observation_space(self, agent):
        return Walk.observation_space

    def action_space(self, agent):
        return Walk.action_space

    def reset(self, seed=None, options=None):
        self.walk, self.agents = Walk(), ["walker"]
        return tuple({"walker": part} for part in self.walk.reset())

    def step(self, actions):
        return tuple({"walker": part} for part in self.walk.step(actions["walker"]))


@pytest.mark.parametrize("agent", [ppo(), ppo(cl.ACERAgentParameters)], ids=["ppo", "acer"])
def test_a_team_of_one_gives_the_weights_of_a_single_agent(agent, monkeypatch):
    def same_streams(seed, name, purpose, *more, own=unit.unit_stream):
        return own(seed, "", purpose)

    for module in (unit, trainer_module):  # a named unit draws from other streams, which is all that differs
        monkeypatch.setattr(module, "unit_stream", same_streams)
    runs = [trained(manager(agent, Walk, 96)), trained(game(WalkAlone, {"walker": agent}, 96))]
    assert runs[0].counters.updates == runs[1].counters.updates > 0
    for single, member in zip(*(run.agent.online.parameters() for run in runs), strict=True):
        np.testing.assert_allclose(member.detach(), single.detach(), atol=1e-6)


def test_an_agent_that_cannot_sit_out_is_stopped_when_it_would():
    with pytest.raises(cl.RunError, match="'late' is out of the game while others play, but ACERAgent"):
        trained(game(Shifts, {"*": ppo(cl.ACERAgentParameters)}))


def test_a_rollout_has_room_when_one_agent_of_many_takes_nearly_all_the_steps():
    shifts = {"busy": (0, 90)} | {f"idle_{number}": (0, 1) for number in range(19)}
    agent = ppo()
    agent.algorithm.num_consecutive_playing_steps = cl.EnvironmentSteps(40)
    assert trained(game(Shifts, {"*": agent}, 90, 1, {"shifts": shifts})).counters.updates > 0
