"""Checks for the authors of heads and agents."""

import copy
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any
from unittest import mock

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

import coach_lite as cl

from .agents.settings import AgentParameters
from .environments.base import EnvironmentParameters
from .errors import InputError, RunError, SettingError
from .loop.trainer import Trainer
from .networks.head import HeadParameters
from .runs.graph_manager import BasicRLGraphManager

_ROWS = 13  # a prime that no layer is likely to have as a size, so that a batch axis can be told from any other
_NAME = "checked"
_HOSTS = ("DQN", "ClippedPPO", "SoftActorCritic", "DDPG", "ActorCritic", "ACER", "NAF", "DFP", "NEC")
_LEVELS = ("CartPole-v1", "Pendulum-v1")
_MOST_STEPS = 100_000


def check_head(
    head: HeadParameters, agent: AgentParameters | None = None, level: Any = None, compiled: bool = True
) -> None:
    """Train a small agent with this head for a few updates, and raise an `AssertionError` that explains any fault.

    It checks that the loss has one finite entry for each row, that no column is broadcast against a vector, that every
    weight gets a finite gradient, and that the head compiles and then learns what it learns eagerly. By default the
    agent is the first that takes the head, on CartPole-v1 or Pendulum-v1.
    """
    hosts = [agent] if agent else [getattr(cl, f"{name}AgentParameters")() for name in _HOSTS]
    with _as_assertions():
        params = _first_that_fits(run for host in hosts for run in _runs(list(_placements(head, host)), level))
        with Trainer(params, threads=1) as trainer:
            start, eager = _weights(trainer), _first_updates(trainer)
            branches = (branch for network in trainer.agent.networks.values() for branch in network.branches)
            checked = next(branch.head for branch in branches if branch.name == _NAME)
            watched = _no_squares()(checked.loss)
            with mock.patch.object(checked, "loss", watched):
                _check_gradients(trainer, dict(checked.named_parameters()))
        if compiled:
            _check_compiled(params, start, eager)


def check_agent(agent: AgentParameters, level: Any = None, compiled: bool = True) -> None:
    """Train this agent for a few updates on small batches, and raise an `AssertionError` that explains any fault.

    It checks that each loss has one finite entry for each row, that no column is broadcast against a vector, that every
    weight gets a finite gradient, that a run goes on from a checkpoint as if it had not stopped, and that every step
    compiles and then learns what it learns eagerly. `level` is a Gymnasium id, a class or environment parameters. By
    default it is the first of CartPole-v1 and Pendulum-v1 that the agent takes. A refused setting raises a
    `SettingError`, as it does in a run.
    """
    if isinstance(agent, type):
        raise InputError("check_agent takes an agent's parameters and not a class, as in check_agent(MyParameters()).")
    with _as_assertions():
        small = _with_short_rounds(agent.revalidated(), _ROWS * _sequence_length(agent))
        params = _first_that_fits(_runs([small], level))
        with Trainer(params, threads=1) as trainer:
            start, eager = _weights(trainer), _first_updates(trainer)
            _check_resuming(params, trainer)
            with _no_squares(trainer.plan.batch_size or _ROWS):
                _check_gradients(trainer, dict(trainer.agent.online.named_parameters()))
        if compiled:
            _check_compiled(params, start, eager)


def shrunk(agent: Any, width: int = 16, batch_size: int = 16, rollout: int = 32) -> Any:
    """Give an agent small networks, a small memory and short rollouts, in place, for quick tests."""
    for network in agent.network_wrappers.values():
        for part in (*network.input_embedders_parameters.values(), network.middleware_parameters):
            if part is not None and part.scheme not in ("Empty", []):
                part.scheme = [cl.Dense(units=width), *_renormalizations(part.scheme)[:1]]
        if isinstance(network.middleware_parameters, cl.AvgL1NormMiddlewareParameters):
            network.middleware_parameters.units = width
        for head in network.heads_parameters:
            head.scheme = [old if isinstance(old, cl.BatchRenorm) else cl.Dense(units=width) for old in head.scheme]
    return _with_short_rounds(agent, batch_size, rollout)


def _renormalizations(scheme: Any) -> list[Any]:
    return [layer for layer in scheme if isinstance(layer, cl.BatchRenorm)]


def _with_short_rounds(agent: Any, batch_size: int, rollout: int | None = None) -> Any:
    for network in agent.network_wrappers.values():
        if network.batch_size is not None:
            network.batch_size = batch_size
    if replay := agent.replay_settings():
        replay.max_size = (cl.MemoryGranularity.Transitions, 1000)
    settings = type(agent.algorithm).model_fields
    if agent.component().on_policy and "num_consecutive_playing_steps" in settings:
        agent.algorithm.num_consecutive_playing_steps = cl.EnvironmentSteps(num_steps=rollout or batch_size)
    if "optimization_epochs" in settings:
        agent.algorithm.optimization_epochs = 2
    return agent


def _sequence_length(agent: AgentParameters) -> int:
    middlewares = [network.middleware_parameters for network in agent.network_wrappers.values()]
    recurrent = [part for part in middlewares if isinstance(part, cl.RecurrentMiddlewareParameters)]
    return recurrent[0].sequence_length if recurrent else 1


@contextmanager
def _as_assertions() -> Iterator[None]:
    try:
        yield
    except SettingError:
        raise
    except (InputError, RunError) as error:
        raise AssertionError(str(error)) from error


def _placements(head: HeadParameters, agent: AgentParameters) -> Iterator[AgentParameters]:
    """The agent with the head added if it is auxiliary, or else in place of each of its heads in turn."""
    for name, network in agent.network_wrappers.items():
        count = len(network.heads_parameters)
        for index in [count] if getattr(head.component(), "auxiliary", True) else range(count):
            small = shrunk(agent.revalidated(), batch_size=_ROWS, rollout=_ROWS)
            placed = small.network_wrappers[name]
            placed.heads_parameters[index : index + 1] = [head.revalidated()]
            placed.heads_parameters[index].name, placed.replace_mse_with_huber_loss = _NAME, False
            yield small


def _runs(agents: list[AgentParameters], level: Any) -> Iterator[BasicRLGraphManager]:
    """A run of each agent on each task. An agent that needs logged data gets that of a random policy."""
    for task in [level] if level else _LEVELS:
        if not isinstance(task, EnvironmentParameters):
            task = cl.GymVectorEnvironment(level=task, max_episode_steps=_ROWS)
        for agent in (agent.revalidated() for agent in agents):
            replay = agent.replay_settings()
            if replay:
                replay.load_memory_from_file_path = None  # its spaces may be others, and it may not fit the memory
            if replay and agent.component().needs_logged_data:
                replay.load_memory_from_file_path = cl.ScriptedDataset(policy=None, steps=500)
                yield cl.BatchRLGraphManager(agent_params=agent, env_params=task, train_to_eval_ratio=1).revalidated()
            else:
                yield BasicRLGraphManager(agent_params=agent, env_params=task).revalidated()


def _first_that_fits(runs: Iterator[BasicRLGraphManager]) -> BasicRLGraphManager:
    refusals = []
    for params in runs:
        try:
            Trainer(params, threads=1).close()
            return params
        except SettingError as error:
            refusals.append(error)
    of_the_head = [error for error in refusals if getattr(error.owner, "name", None) == _NAME]
    of_a_setting = [error for error in refusals if error.field]  # the others say only that the task does not suit
    raise (of_the_head or of_a_setting or refusals)[0]


def _weights(trainer: Trainer) -> Tensor:
    return torch.cat([weight.detach().flatten() for weight in trainer.agent.online.parameters()])


def _first_updates(trainer: Trainer) -> Tensor:
    trainer.begin()
    return _train_on(trainer)


def _train_on(trainer: Trainer) -> Tensor:
    """Make enough updates for each objective to have its turn, and return the weights."""
    counters = trainer.counters
    updates = counters.updates + max(4, *(objective.period for objective in trainer.plan.objectives))
    start = counters.steps
    while counters.updates < updates or counters.steps < start + 2 * _ROWS:
        if counters.steps > start + _MOST_STEPS:
            raise AssertionError(f"the agent hardly learns in {_MOST_STEPS:,} steps. Is its cadence right?")
        trainer.step()
    trainer.metrics()  # raises if a loss or a weight is not finite
    return _weights(trainer)


class _NoSquares(TorchFunctionMode):
    def __init__(self, rows: int) -> None:
        super().__init__()
        self.column_and_vector = {(rows, 1), (rows,)}

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        shapes = {tuple(item.shape) for item in args if isinstance(item, Tensor)}
        broadcasts = not any(word in func.__name__ for word in ("getitem", "setitem", "index", "_as"))
        if broadcasts and self.column_and_vector <= shapes:
            raise AssertionError(
                f"{func.__name__} in the loss meets a column [B, 1] with a vector [B], which broadcasts to [B, B]."
                " Squeeze the column."
            )
        return func(*args, **(kwargs or {}))


@contextmanager
def _no_squares(rows: int = _ROWS) -> Iterator[None]:
    with _NoSquares(rows):
        yield


def _check_gradients(trainer: Trainer, weights: Mapping[str, Tensor]) -> None:
    """Each of these weights that is not frozen must get a finite gradient from an objective that trains it."""
    agent, unreached = trainer.agent, {name: weight for name, weight in weights.items() if weight.requires_grad}
    with torch.no_grad():
        trainer.learner.begin_round()
        batch = agent.sample(trainer.memory)
    reached = set()
    for objective in trainer.plan.objectives:
        trained = {weight for name in objective.networks for weight in agent.networks[name].parameters()}
        own = {name: weight for name, weight in unreached.items() if weight in trained}
        total = torch.stack(list(trainer.learner.losses(objective, batch).terms.values())).sum()
        if not (own and total.requires_grad):
            continue
        for name, gradient in zip(own, torch.autograd.grad(total, list(own.values()), allow_unused=True), strict=True):
            if gradient is not None:
                reached.add(name)
                if not gradient.isfinite().all():
                    raise AssertionError(f"the gradient of the weight {name!r} is not finite.")
    if missed := [name for name in unreached if name not in reached]:
        raise AssertionError(f"no gradient reaches the weight {missed[0]!r}. Is it unused, or detached?")


def _check_resuming(params: BasicRLGraphManager, trainer: Trainer) -> None:
    """Take what a checkpoint holds, and go on both in this trainer and in a new one."""
    fix = "Keep what changes in a buffer, made with register_buffer, and change it in place."
    policy, (notes, arrays) = copy.deepcopy((trainer.policy.state_dict(), trainer.state()))
    if lost := notes["unsaved"]:
        raise AssertionError(f"a checkpoint does not hold {lost[0]}, which training changes. {fix}")
    unbroken = _train_on(trainer)
    with Trainer(params, threads=1) as resumed:
        resumed.policy.load_state_dict(policy)
        episodes_restarted = resumed.restore(notes, arrays)
        if not torch.equal(_train_on(resumed), unbroken) and not episodes_restarted:
            raise AssertionError(f"a resumed run learns otherwise than an unbroken one, so some state is lost. {fix}")


def _check_compiled(params: BasicRLGraphManager, start: Tensor, eager: Tensor) -> None:
    with Trainer(params, threads=1) as trainer:
        fast_path = trainer.fast_path
        if obstacles := [rehearsal.obstacle for rehearsal in fast_path.rehearsals if rehearsal.recording is None]:
            raise AssertionError(f"a step cannot be compiled, because {obstacles[0]}.")
        working = [
            rehearsal for rehearsal in fast_path.rehearsals if rehearsal.recording and rehearsal.recording.written
        ]
        notices: list[str] = []
        trainer.compile(notices.append)
        gap = (_first_updates(trainer) - eager).norm() / (eager - start).norm()
        if len(fast_path.compiled_steps if fast_path.has_compiler else fast_path.fast_steps) < len(working):
            raise AssertionError(" ".join(["a step did not compile, or did not stay compiled.", *notices]))
    if not gap < 0.01:
        raise AssertionError(f"compiled and eager training differ by {gap:.1%} of the way that the weights moved.")
