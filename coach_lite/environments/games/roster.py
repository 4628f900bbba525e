"""Finds out who plays in an environment: each agent's spaces, and whether they take turns."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

from ...errors import InputError, suggest
from ...spaces import MASK, OBSERVATION, Spaces, covers, dotted_keys
from ..capabilities import MaskSource, describe, read_spaces
from ..returns import read_info
from .settings import PettingZooEnvironment


@dataclass(frozen=True)
class Member:
    """One of the environment's possible agents."""

    id: Any
    """What the environment calls it, which need not be a text."""
    name: str
    spaces: Spaces
    mask_source: MaskSource
    refuses_late_masks: bool
    """Whether a mask in a later info would be missed, because the first reset showed none."""


@dataclass(frozen=True)
class Roster:
    """What the first reset of an environment shows."""

    members: dict[str, Member]
    """By name, in the order of `possible_agents`."""
    takes_turns: bool


@contextmanager
def blaming_agent(name: str) -> Iterator[None]:
    """Name the agent in any error of the block."""
    try:
        yield
    except Exception as error:
        raise InputError(f"the agent {name!r}: {describe(error)}") from error


def reset_parallel(env: Any, seed: int) -> tuple[dict[Any, Any], dict[Any, Any]]:
    """The observations and the infos with which a parallel environment starts a game."""
    result = env.reset(seed=seed)
    if not (isinstance(result, tuple | list) and len(result) == 2 and isinstance(result[0], dict)):
        raise InputError(f"it must return (observations, infos), each a dict by agent, but returned {result!r:.80}.")
    return result[0], read_info(result[1])


def read_roster(env: Any, params: PettingZooEnvironment, seed: int) -> Roster:
    """Reset the environment, and read its agents."""
    takes_turns = hasattr(env, "agent_iter")
    if takes_turns:
        env.reset(seed=seed)
    infos = env.infos if takes_turns else reset_parallel(env, seed)[1]
    ids = list(getattr(env, "possible_agents", ()))
    if not ids:
        raise InputError("it has no `possible_agents`. List every agent that can appear in a game.")
    members: dict[str, Member] = {}
    for agent in ids:
        if str(agent) in members:
            raise InputError(f"the agent {str(agent)!r} is in `possible_agents` twice. Give each its own name.")
        with blaming_agent(str(agent)):
            members[str(agent)] = _read_member(env, agent, params, infos)
    keys = [key for agent in ids for key in dotted_keys(env.observation_space(agent), OBSERVATION)]
    for name in params.ignored_observations:
        if not any(covers(name, key) for key in keys):
            raise params.error("ignored_observations", f"no agent observes {name!r}. {suggest(name, keys)}")
    return Roster(members, takes_turns)


def _read_member(env: Any, agent: Any, params: PettingZooEnvironment, infos: dict[Any, Any]) -> Member:
    observations = env.observation_space(agent)
    keys = dotted_keys(observations, OBSERVATION)
    ignored = [name for name in params.ignored_observations if any(covers(name, key) for key in keys)]
    # An agent that is not the first to act may get its mask only with its turn.
    is_first = agent == env.agent_selection if hasattr(env, "agent_iter") else agent in env.agents
    shown = [infos.get(agent)] if is_first else infos.values()
    info = {MASK: None} if any(MASK in read_info(each) for each in shown) else {}
    spaces, source = read_spaces(observations, env.action_space(agent), ignored, info, False, params.use_action_masks)
    is_unmasked = params.use_action_masks and bool(spaces.actions.choices) and not source
    return Member(agent, str(agent), spaces, source, is_unmasked)
