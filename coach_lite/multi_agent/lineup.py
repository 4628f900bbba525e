"""Matches the patterns of the settings with an environment's agents, and forms the groups that share a policy."""

import re
from collections.abc import Collection, Iterable
from dataclasses import dataclass, replace
from fnmatch import fnmatchcase
from typing import TYPE_CHECKING

import numpy as np

from ..agents.settings import AgentParameters
from ..environments.fit import difference_of_spaces
from ..environments.games.games import Games
from ..environments.games.groups import Group
from ..spaces import AGENT_ID, GLOBAL_STATE, TEAMMATES, Leaf, Spaces, covers
from .fixed_policies import FixedPolicyParameters

if TYPE_CHECKING:
    from .settings import MultiAgentParameters

_MOST_NAMED = 12


@dataclass(frozen=True)
class Lineup:
    """Who plays each agent. An agent with a fixed policy is a group of its own."""

    groups: list[Group]
    learners: dict[str, AgentParameters]
    """By the name of each group that learns."""
    fixed: dict[str, FixedPolicyParameters]
    """By the name of each other agent."""
    teams: list[list[str]]
    """The agents that learn, divided into the sides that self-play and matches set against each other."""

    def learning_groups(self) -> list[tuple[Group, AgentParameters]]:
        """Each group that learns, with the settings of its agent."""
        return [(group, self.learners[group.name]) for group in self.groups if group.agents[0] not in self.fixed]


def fits(agent: str, pattern: str) -> bool:
    """Whether the agent has this name, or one that this shell-style pattern matches."""
    return agent == pattern or fnmatchcase(agent, pattern)


def listed(agents: Collection[str]) -> str:
    """The names for a message, or the first of them."""
    return ", ".join(map(repr, list(agents)[:_MOST_NAMED])) + ", ..." * (len(agents) > _MOST_NAMED)


def form_lineup(params: "MultiAgentParameters", games: Games) -> Lineup:
    """The groups have the global state only if `games` reads it, which evaluation does not."""
    members = games.roster.members
    matched = _assign(params, "agents_params", params.agents_params, members)
    groups: list[Group] = []
    learners: dict[str, AgentParameters] = {}
    fixed: dict[str, FixedPolicyParameters] = {}
    for pattern, agents in matched.items():
        settings = params.agents_params[pattern]
        if isinstance(settings, FixedPolicyParameters):
            fixed |= dict.fromkeys(agents, settings)
            groups += [Group(agent, (agent,), members[agent].spaces) for agent in agents]
            continue
        assert isinstance(settings, AgentParameters)
        sharing = {agent: [agent] for agent in agents} if params.is_separate(pattern) else {pattern: agents}
        for label, sharers in sharing.items():
            name = _unit_name(label, learners)
            learners[name] = settings
            groups.append(Group(name, tuple(sharers), _spaces_of(params, games, pattern, sharers)))
    learning = {pattern: agents for pattern, agents in matched.items() if agents[0] not in fixed}
    return Lineup(groups, learners, fixed, _teams(params, learning))


def _assign(
    params: "MultiAgentParameters", field: str, patterns: Iterable[str], agents: Collection[str]
) -> dict[str, list[str]]:
    """For each pattern, the agents that it matches. Each agent must have exactly one."""
    matched: dict[str, list[str]] = {pattern: [] for pattern in patterns}
    for agent in agents:
        found = [pattern for pattern in matched if fits(agent, pattern)]
        if not found:
            problem = f"no pattern matches the agent {agent!r}. The agents are {listed(agents)}."
            raise params.error(field, f"{problem} Add its name, or a pattern with * or ?.")
        if len(found) > 1:
            raise params.error(field, f"both {found[0]!r} and {found[1]!r} match the agent {agent!r}. Narrow one.")
        matched[found[0]].append(agent)
    for pattern, found in matched.items():
        if not found:
            raise params.error(field, f"{pattern!r} matches no agent. The agents are {listed(agents)}.")
    return matched


def _unit_name(label: str, taken: Collection[str]) -> str:
    """The name in metrics and in the names of files, some of whose systems ignore case: "agent_*" becomes "agent"."""
    stem = re.sub(r"[^A-Za-z0-9-]+", "_", label).strip("_-")[:60] or "agents"
    used = {name.lower() for name in taken}
    names = (stem if number == 1 else f"{stem}_{number}" for number in range(1, len(used) + 2))
    return next(name for name in names if name.lower() not in used)


def _teams(params: "MultiAgentParameters", learning: dict[str, list[str]]) -> list[list[str]]:
    agents = [agent for matched in learning.values() for agent in matched]
    if params.teams is not None:
        return list(_assign(params, "teams", params.teams, agents).values())
    return list(learning.values()) if len(learning) > 1 else [[agent] for agent in agents]


def _spaces_of(params: "MultiAgentParameters", games: Games, pattern: str, agents: list[str]) -> Spaces:
    """The agents' common spaces, with the keys that learning adds."""
    first, *others = (games.roster.members[agent] for agent in agents)
    for other in others:
        if difference := difference_of_spaces(first.spaces, other.spaces):
            part, has, had = difference
            raise params.error(
                "agents_params",
                f"{pattern!r} shares a policy among unlike spaces. The agent {other.name!r} has {part}: {has:.300}, but"
                f" {first.name!r} has {had:.300}. Give them patterns of their own, or set separate_policies.",
            )
    learner, own = params.agents_params[pattern], first.spaces
    assert isinstance(learner, AgentParameters)
    added: dict[str, Leaf] = {}
    if params.agent_ids and others:
        added[AGENT_ID] = _categories((), len(agents))
    if games.global_state and (params.central_critic or learner.reads_global_state):
        added[GLOBAL_STATE] = games.global_state.leaf
    if learner.learns_as_team:
        added[TEAMMATES] = _categories((len(agents),), 2)
    if clashes := added.keys() & own.observations.keys():
        fix = "Set agent_ids=False" if clashes == {AGENT_ID} else "Rename it"
        raise params.error("agents_params", f"the agent {first.name!r} already observes {min(clashes)!r}. {fix}.")
    hidden = games.params.privileged_observations or ()
    privileged = [name for name in hidden if any(covers(name, key) for key in own.observations)]
    own = own.with_privileged(privileged)
    privileged = [*own.privileged, *(key for key in added if key != AGENT_ID)]
    return replace(own, observations=own.observations | added, privileged=tuple(privileged), agents=tuple(agents))


def _categories(shape: tuple[int, ...], count: int) -> Leaf:
    return replace(Leaf.box(shape, np.int64, 0, count - 1), categorical=True)
