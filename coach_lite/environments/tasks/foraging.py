"""Level-based foraging, whose Gymnasium environment takes and gives tuples, as a parallel PettingZoo environment."""

from typing import Any

import gymnasium
from pettingzoo import ParallelEnv

from ...errors import import_extra


class Foraging(ParallelEnv):
    """Every agent is paid the team's reward, so a game in which all food is collected scores 1."""

    metadata = {"name": "foraging"}

    def __init__(self, task: str = "Foraging-8x8-2p-2f-coop-v3") -> None:
        import_extra("lbforaging", "foraging")
        env: Any = gymnasium.make(task, disable_env_checker=True).unwrapped
        self.env = env
        self.possible_agents = [f"forager_{index}" for index in range(len(self.env.action_space))]

    def observation_space(self, agent: str) -> Any:
        return self.env.observation_space[self.possible_agents.index(agent)]

    def action_space(self, agent: str) -> Any:
        return self.env.action_space[self.possible_agents.index(agent)]

    def reset(self, seed: int | None = None, options: Any = None) -> tuple[dict[str, Any], dict[str, Any]]:
        self.agents = list(self.possible_agents)
        observations, _ = self.env.reset(seed=seed)
        return dict(zip(self.agents, observations, strict=True)), {agent: {} for agent in self.agents}

    def step(self, actions: dict[str, Any]) -> tuple[dict[str, Any], ...]:
        agents = self.agents
        observations, rewards, is_over, _, _ = self.env.step([actions[agent] for agent in agents])
        is_cleared = is_over and not self.env.field.any()  # it also calls the end of its time a termination
        self.agents = [] if is_over else agents
        shared: tuple[Any, ...] = float(sum(rewards)), is_cleared, is_over and not is_cleared, {}
        return dict(zip(agents, observations, strict=True)), *(dict.fromkeys(agents, value) for value in shared)
