"""PettingZoo games whose every transition is known, and the means to train on them."""

import numpy as np
import pytest
import torch
from gymnasium.spaces import Box, Dict, Discrete

import coach_lite as cl
from coach_lite.testing import shrunk

pettingzoo = pytest.importorskip("pettingzoo")  # it has no release for Python 3.15
AECEnv = pettingzoo.AECEnv
ParallelEnv = pettingzoo.ParallelEnv


def number(value):
    return np.array([value], np.float32)


class Shifts(ParallelEnv):
    """Each agent is in the game from one step to another, sees the step, and earns its wage times the next one.

    Those who stay until the last step are truncated, and the others terminated.
    """

    metadata = {}

    def __init__(self, shifts=None, bonus=0.0):
        self.shifts = shifts or {"early": (0, 2), "steady": (0, 5), "late": (3, 5)}
        self.possible_agents, self.bonus = list(self.shifts), bonus
        self.last_step = max(end for _, end in self.shifts.values())

    def observation_space(self, agent):
        return Box(0, 99, (1,))

    def action_space(self, agent):
        return Discrete(2)

    def state(self):
        return np.array([100 + self.time, 0], np.float32)

    def set_bonus(self, bonus):
        self.bonus = bonus
        return bonus

    def reset(self, seed=None, options=None):
        self.time = 0
        self.agents = self.on_shift()
        return {agent: number(0) for agent in self.agents}, {agent: {} for agent in self.agents}

    def on_shift(self):
        return [agent for agent, (start, end) in self.shifts.items() if start <= self.time < end]

    def step(self, actions):
        assert list(actions) == self.agents
        self.time += 1
        self.agents = self.on_shift()
        everyone = [*actions, *(agent for agent in self.agents if agent not in actions)]
        wages = {agent: 10 ** self.possible_agents.index(agent) for agent in actions}
        rewards = {agent: wages.get(agent, 0) * self.time + self.bonus * actions.get(agent, 0) for agent in everyone}
        is_over = self.time == self.last_step
        return (
            {agent: number(self.time) for agent in everyone},
            rewards,
            {agent: agent not in self.agents and not is_over for agent in everyone},
            dict.fromkeys(everyone, is_over),
            {agent: {"time": self.time} for agent in everyone},
        )


class Noisy(Shifts):
    """The same, with observations that come from NumPy's global generator, and rewards that depend on actions."""

    def __init__(self, shifts=None):
        super().__init__(shifts, bonus=0.5)

    def step(self, actions):
        observations, *rest = super().step(actions)
        return {agent: seen + np.random.rand() for agent, seen in observations.items()}, *rest


class Nim(AECEnv):
    """Players take one or two stones in turn. Whoever takes the last wins 1 from the other, and a move costs `fee`."""

    metadata = {}
    possible_agents = ["first", "second"]

    def __init__(self, stones=5, fee=0.0):
        self.stones, self.fee = stones, fee

    def observation_space(self, agent):
        return Dict({"observation": Discrete(9), "action_mask": Box(0, 1, (2,), np.int8)})

    def action_space(self, agent):
        return Discrete(2)

    def observe(self, agent):
        return {"observation": self.left, "action_mask": np.array([self.left > 0, self.left > 1], np.int8)}

    def reset(self, seed=None, options=None):
        self.left, self.agents, self.agent_selection = self.stones, list(self.possible_agents), "first"
        self.rewards, self._cumulative_rewards = (dict.fromkeys(self.agents, 0.0) for _ in range(2))
        self.terminations, self.truncations = (dict.fromkeys(self.agents, False) for _ in range(2))
        self.infos = {agent: {} for agent in self.agents}

    def step(self, action):
        mover = self.agent_selection
        if self.terminations[mover]:
            return self._was_dead_step(action)
        assert action < self.left
        other = "second" if mover == "first" else "first"
        self.left -= int(action) + 1
        self.forget_reward(mover)
        self.rewards = {mover: (self.left == 0) - self.fee, other: -float(self.left == 0)}
        self.terminations = dict.fromkeys(self.agents, self.left == 0)
        self.agent_selection = other
        self._accumulate_rewards()

    def forget_reward(self, agent):
        self._cumulative_rewards[agent] = 0


def takes_one(observation):
    return 0


def plays_perfectly(observation):
    return max(observation["observation"] % 3 - 1, 0)


def dqn(kind=cl.DQNAgentParameters):
    agent = shrunk(kind())
    agent.algorithm.discount = 0.5
    return agent


def ppo(kind=cl.ClippedPPOAgentParameters):
    return shrunk(kind())


def game(level, agents, steps=40, num_envs=2, arguments=None, env=None, **settings):
    environment = cl.PettingZooEnvironment(
        level, num_envs, additional_simulator_parameters=arguments or {}, **env or {}
    )
    schedule = cl.ScheduleParameters(improve_steps=cl.EnvironmentSteps(steps), final_evaluation_episodes=4)
    return cl.MultiAgentGraphManager(agents_params=agents, env_params=environment, schedule_params=schedule, **settings)


def stored(trainer, unit, lane, count, key="observation"):
    """The first transitions of a lane, each as (observation, reward, discount, successor, done)."""
    memory = trainer.units[unit].memory
    batch = memory.batch(torch.arange(count)[None], torch.full((count,), lane))
    seen, following = (rows[key].view(count, -1)[:, 0] for rows in (batch.observation, batch.next_observation))
    return list(zip(*(x.tolist() for x in (seen, batch.reward, batch.discount, following, batch.done)), strict=True))
