"""Builds a unit's memory, holds a user's own to the rules, and hands it logged episodes."""

from collections.abc import Iterable
from functools import partial

import numpy as np
import torch
from torch import Tensor

from ..acting.policy import Policy
from ..agents.plan import BONUS, INFO
from ..compiler.origins import is_users
from ..compiler.rehearsal import Rehearsal, rehearse
from ..data.logged import LoggedData
from ..errors import InputError
from ..functional.batches import RESTART, STATE, Batch, Observation
from ..memories.base import Memory, MemoryContext
from ..networks.network import Mode, Pass
from ..spaces import MASK, Leaf
from ..tensor_trees import tensors_in
from .role import Role


def make_memory(policy: Policy, role: Role) -> Memory:
    """The agent's memory, with room for all that acting and observing write."""
    agent, plan, leaves = policy.agent, policy.plan, dict(policy.input_filter.leaves)
    if taken := leaves.keys() & {STATE, RESTART}:
        raise InputError(f"the observation key {min(taken)!r} is reserved for recurrent networks. Rename it.")
    if policy.spaces.masked:
        leaves[MASK] = Leaf.box([sum(agent.context.actions.choices)], np.bool_)
    if agent.state_size:
        leaves[STATE] = Leaf.box([agent.state_size])
    columns = {"action": Leaf.box([agent.context.actions.width]), **plan.columns}
    if plan.bonus:
        columns[BONUS] = Leaf.box(())
    columns |= {INFO + key: Leaf.box(()) for key in role.spaces.info_keys}
    context = MemoryContext(
        leaves=leaves,
        columns=columns,
        stacking=policy.input_filter.stacking,
        pre_network=policy.pre_network_filter,
        discount=agent.discount,
        num_envs=role.lanes,
        batch_size=plan.batch_size,
        sequence_length=plan.sequence_length,
        n_step=plan.n_step,
        device=policy.device,
        environments=role.environments,
        input_filter=policy.input_filter,
        lanes_sit_out=role.lanes_sit_out,
        group_size=len(role.spaces.agents) or 1,
        data_size=role.data_size,
    )
    memory = plan.make_memory(context)
    if is_users(memory) or not isinstance(memory, Memory):
        _check_users_memory(memory, policy)
    return memory


def _check_users_memory(memory: object, policy: Policy) -> None:
    params, name = policy.agent.params.replay_settings() or policy.agent.params, type(memory).__name__
    if not isinstance(memory, Memory):
        raise params.error("path", f"{name} is not a memory. Derive it from cl.Memory or cl.ExperienceReplay.")
    if "context" not in vars(memory):
        raise params.error("path", f"{name}.__init__ must first call super().__init__(params, context).")
    if type(memory).sample is Memory.sample:
        raise params.error("path", f"{name} has no `sample`. Define it, and return self.batch(time, env).")
    memory.to(policy.device)

    def check_batch() -> None:
        batch, context = memory.sample(), memory.context
        if not isinstance(batch, Batch):
            problem = f"{name}.sample returns {type(batch).__name__}, not a Batch."
            raise params.error("path", f"{problem} Return self.batch(time, env).")
        if context.batch_size and len(batch.reward) != context.batch_size:
            problem = f"{name}.sample returns {len(batch.reward)} rows, but batch_size is {context.batch_size}."
            raise params.error("path", f"{problem} Draw context.batch_size // context.sequence_length sequences.")
        if RESTART in batch.observation and len(batch.observation[RESTART]) != context.sequence_length:
            problem = f"{name}.sample must serve sequences of {context.sequence_length} steps to a recurrent network."
            raise params.error("path", f"{problem} Give `time` the shape [context.sequence_length, sequences].")
        if batch.weight is not None and batch.weight.shape != batch.reward.shape:
            problem = f"{name}.sample gives weights of the shape {tuple(batch.weight.shape)}."
            raise params.error("path", f"{problem} Give one for each row: {tuple(batch.reward.shape)}.")

    with memory.seeming_filled():
        rehearse(check_batch, policy.device)  # which takes back whatever sampling writes


def refuse_unsaved_tensors(memory: Memory, rehearsals: Iterable[Rehearsal]) -> None:
    """A tensor that a step writes, but that no checkpoint would hold, would make every resume go wrong unnoticed."""
    if not is_users(memory):
        return
    written = {_address(tensor) for each in rehearsals if each.recording for tensor in each.recording.written}
    unsaved = written - {_address(tensor) for _, tensor in memory.contents()}
    for name, value in vars(memory).items():
        if any(_address(tensor) in unsaved for tensor in tensors_in(value)):
            problem = f"{type(memory).__name__} changes the tensor {name!r}, which checkpoints would leave out."
            raise memory.params.error("path", f"{problem} Create it with self.register_buffer({name!r}, ...).")


def _address(tensor: Tensor) -> int:
    return tensor.untyped_storage().data_ptr()


def check_takes_logged_data(policy: Policy) -> None:
    """Refuse an agent that cannot learn from logged episodes."""
    params = policy.agent.params.replay_settings()
    if params is None:
        raise policy.agent.params.error("", "has no replay memory among its settings, so it cannot take logged data.")
    if not policy.plan.learns_from_logged_data:
        raise params.error("load_memory_from_file_path", "this agent learns only from its own actions. Set None.")
    if policy.plan.bonus:
        raise params.error("load_memory_from_file_path", "the agent's bonus is paid only for its own steps. Set None.")
    if keys := policy.agent.params.info_keys():
        raise params.error("load_memory_from_file_path", f"logged steps have no info[{keys[0]!r}]. Set None.")


def prepare_loading(policy: Policy, memory: Memory, data: LoggedData) -> partial[None]:
    """Refuse episodes that the unit cannot take. The result loads them, which a run that resumes never does."""
    check_takes_logged_data(policy)
    data = data.learnable()
    memory.check_fits(data)
    action = policy.output_filter.to_agent(torch.from_numpy(data.action).to(policy.device))

    def notes(observation: Observation, taken: Tensor) -> dict[str, Tensor]:
        forward = Pass(observation, Mode.EVALUATE)
        return policy.agent.notes(forward, policy.agent.decide(forward), taken)

    return partial(memory.load_episodes, data, action, notes if policy.plan.columns else None)
