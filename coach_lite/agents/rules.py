"""The rules of the agent API. Each check refuses an agent that breaks one, and says what to write."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor

from ..errors import InputError
from ..functional.batches import Batch, Observation
from ..functional.categorical import Categorical
from ..functional.decisions import ActionDistribution, ActionValues, DeterministicAction
from ..memories.base import RESERVED_NAMES
from ..memories.hindsight import EpisodicHindsightExperienceReplayParameters
from ..networks.network import Branch, Mode, Network, Pass
from ..spaces import MASK, Leaf
from ..units import EnvironmentEpisodes, EnvironmentSteps
from .composition import check_network_names
from .plan import BONUS, Bonus, Cadence, Losses, Objective

if TYPE_CHECKING:
    from .base import Agent

_RESERVED_COLUMNS = {*RESERVED_NAMES, "action", BONUS}
_MISSING = {
    "decide": "decide(forward), which returns what the exploration policy acts on, such as cl.ActionValues",
    "losses": "losses(batch), which returns cl.Losses, or objectives(), which returns a list of cl.Objective",
    "make_memory": "make_memory(context), which returns a memory. cl.OffPolicyAgent and cl.RolloutAgent have one",
    "cadence": "cadence(), which returns a cl.Cadence such as cl.Cadence(cl.EnvironmentSteps(4), updates=1)",
}


def broken(agent: object, member: str, problem: str) -> InputError:
    """The error for a method or an attribute of the agent."""
    return InputError(f"{type(agent).__name__}.{member} {problem}")


def missing(agent: object, method: str) -> InputError:
    """The error for a method that the agent's class has left out."""
    return InputError(f"{type(agent).__name__} must define {_MISSING[method]}.")


def uninitialised(agent: object) -> InputError:
    """The error for a constructor that has not run its base's."""
    return broken(agent, "__init__", "must call super().__init__(params, context) before it uses the agent.")


def check_decision_is_declared(agent: Agent) -> None:
    """The exploration policy is built with the agent, and must know what it will be given."""
    if not isinstance(getattr(agent, "decision", None), type):
        kinds = "cl.ActionValues, cl.DeterministicAction, cl.ActionDistribution or cl.SquashedGaussian"
        raise broken(agent, "decision", f"must be the class that decide returns. Write `decision =` {kinds}.")


def check_weights(agent: Agent) -> None:
    """Only the weights of online networks have an optimiser."""
    if any(weight.requires_grad for weight in agent.targets.parameters()):
        raise broken(
            agent, "targets", "must get no gradient, since they only follow their networks. Leave them frozen."
        )
    known = set(agent.modules())
    for name, value in vars(agent).items():
        if isinstance(value, Branch) and value not in known:
            fix = "For a target network, write self.target_of(head)."
            raise broken(agent, name, f"is a copy of a head, which would neither move nor be saved. {fix}")
    online = set(agent.online.parameters())
    for name, weight in agent.named_parameters():
        if weight.requires_grad and weight not in online:
            fix = "Move it into a head of one of the networks. If it is not meant to learn, use register_buffer."
            raise broken(agent, name, f"is a weight outside the networks, so nothing would train it. {fix}")


def checked_columns(agent: Agent) -> dict[str, Leaf]:
    """A copy of the columns that the agent declares."""
    for name, leaf in agent.columns.items():
        if name in _RESERVED_COLUMNS:
            raise broken(agent, "columns", f"has {name!r}, which the memory uses itself. Choose another name.")
        if not isinstance(leaf, Leaf):
            raise broken(agent, f"columns[{name!r}]", f"must be a cl.Leaf, such as cl.Leaf.box([3]), not {leaf!r}.")
    return dict(agent.columns)


def checked_cadence(agent: Agent) -> Cadence:
    """The agent's cadence, if rounds of updates would fall due by it."""
    cadence = _call(agent, "cadence")
    if not isinstance(cadence, Cadence):
        raise broken(agent, "cadence", f"must return a cl.Cadence, not {_kind(cadence)}.")
    if not (isinstance(cadence.period, EnvironmentSteps | EnvironmentEpisodes) and cadence.period.num_steps):
        fix = "at least cl.EnvironmentSteps(1) or cl.EnvironmentEpisodes(1)"
        raise broken(agent, "cadence", f"must have a period of {fix}, not {cadence.period!r}.")
    if not (callable(cadence.updates) or _is_count(cadence.updates)):
        fix = "a whole number from 1, or a function of the memory"
        raise broken(agent, "cadence", f"must give as its updates {fix}, not {cadence.updates!r}.")
    return cadence


def checked_objectives(agent: Agent) -> tuple[Objective, ...]:
    """The agent's objectives, each with the names of its networks, and with losses that are checked when made."""
    objectives = _call(agent, "objectives")
    if not (isinstance(objectives, Sequence) and objectives and all(isinstance(o, Objective) for o in objectives)):
        raise broken(agent, "objectives", "must return a list with at least one cl.Objective(losses, networks).")
    for objective in objectives:
        if not callable(objective.losses):
            raise broken(agent, "objectives", "must give each Objective a function of the batch, such as self.losses.")
        if isinstance(objective.networks, str) or not all(isinstance(name, str) for name in objective.networks):
            raise broken(agent, "objectives", "must give each Objective a list of networks' names, such as ['main'].")
        if not _is_count(objective.period):
            raise broken(agent, "objectives", f"must give each period as a count of updates, not {objective.period!r}.")
    named = [name for objective in objectives for name in objective.networks]
    check_network_names(agent.params, named)
    others = [name for name in agent.networks if name not in named]
    if all(objective.networks for objective in objectives):
        if idle := [name for name in others if _can_learn(agent.networks[name])]:
            raise _untrained(agent, idle[0], "no objective names it. Add it to the networks of one")
    elif not others:
        raise broken(agent, "objectives", "has an Objective for which no network is left. Give it its networks.")
    checked = []
    for objective in objectives:
        networks = tuple(dict.fromkeys(objective.networks or others))
        checked.append(replace(objective, losses=_CheckedLosses(agent, objective.losses, networks), networks=networks))
    return tuple(checked)


def checked_bonus(agent: Agent) -> Bonus:
    """The agent's bonus, whose shape is checked when it is paid."""
    replay = agent.params.replay_settings()
    if agent.bonus_joins_reward and isinstance(replay, EpisodicHindsightExperienceReplayParameters):
        fix = 'Set bonus_joins_reward = False, and add batch.extras["bonus"] to the reward in sample.'
        raise replay.error("", f"works rewards out anew, which would drop the agent's bonus. {fix}")
    return Bonus(_CheckedBonus(agent), agent.bonus_joins_reward)


@torch.no_grad()
def check_acting(agent: Agent, observation: Observation) -> None:
    """Decide and take notes once, as in evaluation, which changes no state."""
    rows = agent.context.num_envs
    if MASK in observation:
        observation = observation | {MASK: torch.ones_like(observation[MASK])}
    forward, actions = Pass(observation, Mode.EVALUATE), agent.context.actions
    decision = agent.decide(forward)
    if not isinstance(decision, agent.decision):
        fix = "Return that, or change `decision`."
        raise broken(agent, "decide", f"returns {_kind(decision)}, but `decision` is {agent.decision.__name__}. {fix}")
    if isinstance(decision, ActionValues):
        wanted = (agent.exploration.context.members, rows, sum(actions.choices))
        _require_shape(agent, "decide", decision.members, wanted, "ActionValues of [ensemble_size(), rows, actions]")
        if MASK in observation and decision.mask is None:
            fix = "Give ActionValues forward.observation.get(cl.MASK) as its mask."
            raise broken(agent, "decide", f"drops the environment's action mask. {fix}")
    if isinstance(decision, ActionDistribution) and MASK in observation:
        _check_distribution_is_masked(agent, observation)
    action = decision.action if isinstance(decision, DeterministicAction) else agent.exploration.best(decision)
    _require_shape(agent, "decide", action, (rows, actions.width), "a decision whose actions are [rows, width]")
    notes = agent.notes(forward, decision, action)
    if not isinstance(notes, Mapping) or notes.keys() != agent.columns.keys():
        fix = 'Declare each in the constructor, as in self.columns["value"] = cl.Leaf.box(()).'
        raise broken(agent, "notes", f"must return a dict with the keys of `columns`, {list(agent.columns)}. {fix}")
    for name, leaf in agent.columns.items():
        _require_shape(agent, "notes", notes[name], (rows, *leaf.shape), f"{name!r} with a row for each environment")


def _check_distribution_is_masked(agent: Agent, observation: Observation) -> None:
    """With only the first option of each choice legal, no other may have any probability."""
    mask = torch.zeros_like(observation[MASK])
    for options in mask.split(list(agent.context.actions.choices), -1):
        options[:, 0] = True
    decision: Any = agent.decide(Pass(observation | {MASK: mask}, Mode.EVALUATE))
    if any(isinstance(part, Categorical) and (part.probs()[..., 1:] > 0).any() for part in decision.parts):
        fix = "Return distribution.masked(forward.observation.get(cl.MASK))."
        raise broken(agent, "decide", f"drops the environment's action mask. {fix}")


class _CheckedLosses:
    """Every step is rehearsed before training, so a fault shows then. A compiled step holds none of these checks."""

    def __init__(self, agent: Agent, losses: Callable[[Batch], Losses], networks: Sequence[str]) -> None:
        self.agent, self.losses = agent, losses
        self.method = getattr(losses, "__name__", "objectives")
        self.owners = {
            id(weight): name
            for name in networks
            if all(branch in agent.claimed for branch in agent.networks[name].branches)  # the learner adds the others
            for weight in agent.networks[name].parameters()
        }
        self.networks = tuple(dict.fromkeys(self.owners.values()))
        self.trained = networks

    def __call__(self, batch: Batch) -> Losses:
        agent, method, losses = self.agent, self.method, self.losses(batch)
        if not (isinstance(losses, Losses) and isinstance(losses.terms, dict) and losses.terms):
            raise broken(agent, method, 'must return cl.Losses with at least one term, as in cl.Losses({"q": loss}).')
        for name, value in (*losses.terms.items(), *losses.metrics.items()):
            if not isinstance(value, Tensor):
                raise broken(agent, method, f"must give {name!r} as a tensor, not {_kind(value)}.")
        if taken := [name for name in losses.metrics if name.startswith("loss/")]:
            raise broken(agent, method, f"has a metric {taken[0]!r}, but 'loss/' is kept for the terms. Rename it.")
        if len(self.trained) < len(agent.networks):
            self._refuse_misplaced_terms(losses.terms)
        if losses.priority is not None:
            _require_shape(agent, method, losses.priority, batch.reward.shape, "a priority for each row")
        if any(term.requires_grad for term in losses.terms.values()):  # or the learner says that nothing learns
            for name in self._unreached(losses.terms.values()):
                if _can_learn(agent.networks[name]):
                    raise _untrained(agent, name, f"no loss of {method} depends on it. Add one, and do not detach it")
        return losses

    def _unreached(self, terms: Iterable[Tensor]) -> list[str]:
        """The networks to which no gradient would flow."""
        unreached = dict.fromkeys(self.networks)
        for weight in _weights_behind(terms):
            unreached.pop(self.owners.get(id(weight), ""), None)
            if not unreached:
                break
        return list(unreached)

    def _refuse_misplaced_terms(self, terms: Mapping[str, Tensor]) -> None:
        """A term whose gradient goes only to other objectives' networks would be logged, and train nothing."""
        weights = {weight for name in self.trained for weight in self.agent.networks[name].parameters()}
        if not all(weight.requires_grad for weight in weights):
            return  # its own weights may be the frozen ones
        for name, term in terms.items():
            if term.grad_fn and not any(weight in weights for weight in _weights_behind([term])):
                problem = f"has a loss {name!r} that depends on none of its objective's networks, {list(self.trained)}."
                raise broken(self.agent, self.method, f"{problem} Move it to the objective that trains its network.")


def _weights_behind(terms: Iterable[Tensor]) -> Iterator[Tensor]:
    """The weights to which the terms' gradients flow, nearest first."""
    nodes: list[Any] = [term.grad_fn for term in terms]
    seen = {None}
    for node in nodes:
        if node not in seen:
            seen.add(node)
            nodes += [earlier for earlier, _ in node.next_functions]
            if hasattr(node, "variable"):
                yield node.variable


class _CheckedBonus:
    def __init__(self, agent: Agent) -> None:
        self.agent = agent

    def __call__(self, step: Batch) -> Tensor:
        amount = self.agent.bonus(step)
        _require_shape(self.agent, "bonus", amount, step.reward.shape, "one number for each environment")
        return amount


def _call(agent: Agent, method: str) -> Any:
    if not callable(getattr(agent, method)):
        raise broken(agent, method, f"must be a method. Write `def {method}(self):`, and return the value from it.")
    return getattr(agent, method)()


def _require_shape(agent: Agent, method: str, value: object, shape: Sequence[int], wanted: str) -> None:
    if not isinstance(value, Tensor) or value.shape != shape:
        got = f"the shape {tuple(value.shape)}" if isinstance(value, Tensor) else _kind(value)
        raise broken(agent, method, f"must return {wanted}, of the shape {tuple(shape)} here, but gives {got}.")


def _untrained(agent: Agent, network: str, reason: str) -> InputError:
    freeze = f"self.networks[{network!r}].requires_grad_(False)"
    problem = f"{type(agent).__name__} would not train the network {network!r}, because {reason}."
    return InputError(f"{problem} If it is meant to stay as it is, write {freeze} in the constructor.")


def _can_learn(network: Network) -> bool:
    return any(weight.requires_grad for weight in network.parameters())


def _is_count(value: object) -> bool:
    return isinstance(value, int) and value >= 1


def _kind(value: object) -> str:
    return "None" if value is None else f"a {type(value).__name__}"
