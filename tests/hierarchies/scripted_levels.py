"""A task on a line, and levels whose behaviour is known in advance."""

import gymnasium
import numpy as np
import torch
from harness import shrunk

import coach_lite as cl


class Line(gymnasium.Env):
    """Whatever the action, the place goes 0, 1, 2, ... and a step pays the place that it leads to."""

    action_space = gymnasium.spaces.Box(-1, 1, (1,))
    observation_space = gymnasium.spaces.Box(-20, 20, (1,))

    def __init__(self, length=10, terminates=True):
        self.length, self.terminates = length, terminates

    def reset(self, seed=None, options=None):
        super().reset(seed=seed)
        self.place = 0
        return self.observe(), {}

    def observe(self):
        return np.array([self.place], np.float32)

    def step(self, action):
        self.place += 1
        over = self.place == self.length
        return self.observe(), float(self.place), over and self.terminates, over and not self.terminates, {}


class GoalLine(Line):
    """The goal is the end of the line, and every other step pays -1."""

    observation_space = gymnasium.spaces.Dict(dict.fromkeys(["achieved_goal", "desired_goal"], Line.observation_space))

    def observe(self):
        return {"achieved_goal": super().observe(), "desired_goal": np.array([self.length], np.float32)}

    def step(self, action):
        observation, _, terminated, truncated, info = super().step(action)
        return observation, terminated - 1.0, terminated, truncated, info

    def compute_reward(self, achieved, desired, info):
        return (achieved == desired).all(-1) - 1.0


class Asking(cl.DDPGAgent):
    """Asks for the place that lies `ahead`, however it learns."""

    def decide(self, forward):
        place = forward.observation.get("achieved_goal", forward.observation.get("observation"))
        return cl.DeterministicAction((place + self.params.ahead) / 20 + 0 * super().decide(forward).action)


class AskingParameters(cl.HACDDPGAgentParameters):
    path = "Asking"
    ahead: float = 0.0


def level(ahead=None, goal_name=None, hindsight=False, testing_rate=None):
    """An upper level asks for the place `ahead`, and the last level has none. Without `hindsight`, replay is plain."""
    agent = shrunk(cl.HACDDPGAgentParameters() if ahead is None else AskingParameters(ahead=ahead), 4, 64)
    agent.algorithm.discount = 0.5
    agent.algorithm.num_consecutive_playing_steps = cl.EnvironmentSteps(1000)
    agent.memory = cl.ExperienceReplayParameters(max_size=200)
    if goal_name:
        agent.algorithm.in_action_space = cl.GoalsSpace(goal_name, cl.ReachingGoal(0.25))
    if ahead is not None:
        agent.exploration = cl.GreedyParameters()
        agent.algorithm.sub_goal_testing_rate = testing_rate or 0
    if hindsight:
        kind = "EpisodicHindsight" if ahead is None else "EpisodicHRLHindsight"
        agent.memory = getattr(cl, f"{kind}ExperienceReplayParameters")(max_size=200)
    return agent


def hierarchy(agents, limits, task=Line, steps=10, num_envs=1, **arguments):
    return cl.HRLGraphManager(
        agents_params=agents,
        consecutive_steps_to_run_each_level=limits,
        env_params=cl.GymVectorEnvironment(
            level=task, num_envs=num_envs, num_workers=0, additional_simulator_parameters=arguments
        ),
        schedule_params=cl.ScheduleParameters(improve_steps=cl.EnvironmentSteps(steps), final_evaluation_episodes=1),
    )


def records(unit, lane=0):
    """All the transitions that a level has stored in one lane, in order."""
    time = torch.arange(int(unit.memory.now_in(torch.tensor(lane))))
    return unit.memory.batch(time[None], torch.full_like(time, lane))


def places(observation, key="observation"):
    return observation[key][:, 0].round(decimals=3).tolist()
