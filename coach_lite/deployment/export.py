"""Exports a policy as one ONNX file, from raw observations to the environment's actions."""

import logging
import warnings
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from ..acting.policy import Policy
from ..acting.trained_policy import RunOrPolicy, TrainedPolicy
from ..errors import InputError, RunError, import_extra
from ..networks.module_embedder import Backbone
from ..spaces import ACTION, MASK
from ..storage.outputs import replacing
from .export_check import check_export, made_up_observations
from .saved_runs import Preset, SavedRun

_OTHER_FLOATS = (torch.bfloat16, torch.float16, torch.float64)


def export_onnx(
    run: RunOrPolicy, file: str | Path, checkpoint: str = "last", preset: Preset = None, *, agent: str | None = None
) -> dict[str, Any]:
    """Write the file if it acts as the policy does. Returns its inputs and outputs, and the largest difference.

    In a run with several agents, `agent` names the one whose policy is written.
    """
    if Path(file).suffix.lower() != ".onnx":
        raise InputError(f"{file} does not end in .onnx. Name the file that the export is to write.")
    runtime, _ = import_extra("onnxruntime", "onnx"), import_extra("onnxscript", "onnx")
    saved = SavedRun(run, checkpoint, preset)
    own_agent = run.module.spaces.agent if isinstance(run, TrainedPolicy) else None
    graph = FlatPolicy(_in_float32(saved.policy(own_agent if agent is None else agent))).eval()
    with saved.own_code(), replacing(Path(file).expanduser()) as partial:
        _convert(graph).save(partial, external_data=False)
        options = runtime.SessionOptions()
        options.intra_op_num_threads, options.log_severity_level = torch.get_num_threads(), 3
        try:
            session = runtime.InferenceSession(partial, options, ["CPUExecutionProvider"])
        except Exception as error:  # its errors share no base class
            raise RunError(f"onnxruntime cannot run this policy: {error}\nUse load_policy instead.") from error
        difference = check_export(graph, session)
    inputs, outputs = (
        {port.name: f"{port.type[7:-1]} [{', '.join(map(str, port.shape))}]" for port in ports}
        for ports in (session.get_inputs(), session.get_outputs())
    )
    return {"inputs": inputs, "outputs": outputs, "largest_difference": difference}


def _in_float32(policy: Policy) -> Policy:
    """onnxruntime lacks most operators in other dtypes, so users' modules in those are exported in float32."""
    for module in policy.agent.online.modules():
        if any(weight.dtype in _OTHER_FLOATS for weight in module.parameters(recurse=False)):
            module.float()
    for backbone in policy.agent.online.modules():
        if isinstance(backbone, Backbone):  # it may also have buffers in layers without weights
            backbone.float()
    return policy


class FlatPolicy(nn.Module):
    """A policy with a flat list of named inputs and outputs, and each part of the action in its own shape and dtype."""

    def __init__(self, policy: Policy) -> None:
        super().__init__()
        self.policy, spaces = policy, policy.spaces.for_acting
        self.keys, self.states = [*spaces.observations, *[MASK] * spaces.masked], list(policy.initial_state(1))
        self.inputs = [*self.keys, *(f"state/{name}" for name in self.states)]
        self.outputs = [f"{ACTION}/{key}" if leaf.route else ACTION for key, leaf in spaces.action_leaves.items()]
        self.outputs += [f"next_state/{name}" for name in self.states]
        self.outputs = [f"next_{name}" if name in self.keys else name for name in self.outputs]  # names must differ
        self.starts = [torch.tensor(leaf.low) if leaf.categorical else None for leaf in spaces.action_leaves.values()]

    def forward(self, inputs: list[Tensor]) -> list[Tensor]:
        spaces, count = self.policy.spaces, len(self.keys)
        state = dict(zip(self.states, inputs[count:], strict=True))
        rows, state = self.policy(dict(zip(self.keys, inputs, strict=False)), state)
        position, actions = {False: 0, True: spaces.actions.dimensions}, []
        for leaf, start in zip(spaces.action_leaves.values(), self.starts, strict=True):
            value = rows.narrow(1, position[leaf.categorical], leaf.size).reshape(-1, *leaf.shape)
            position[leaf.categorical] += leaf.size
            value = value if start is None else value + start
            actions.append((value if leaf.dtype.kind == "f" else value.round()).to(getattr(torch, leaf.dtype.name)))
        return [*actions, *(state[name] for name in self.states)]


def _convert(graph: FlatPolicy) -> Any:
    observation = made_up_observations(graph.policy.spaces.for_acting, 3, 1.0, np.random.default_rng(0))
    example = [*map(torch.from_numpy, observation.values()), *graph.policy.initial_state(3).values()]
    try:
        graph(example)  # puts the networks in their evaluation mode, which tracing must not have to change
    except RuntimeError as error:
        fix = "If a module casts to a fixed dtype, cast to that of its weights. Or use load_policy instead."
        raise RunError(f"this policy does not run in float32, in which it is exported: {error}\n{fix}") from error
    batch, logger = torch.export.Dim("batch"), logging.getLogger("torch.onnx")
    level = logger.level
    try:
        logger.setLevel(logging.ERROR)
        with warnings.catch_warnings(action="ignore"):
            program: Any = torch.onnx.export(
                graph,
                (example,),
                input_names=graph.inputs,
                output_names=graph.outputs,
                dynamic_shapes=([{0: batch} for _ in example],),
                dynamo=True,
                verbose=False,
            )
    except torch.onnx.OnnxExporterError as error:
        cause = str(error.__cause__ or error).strip().partition("\n")[0]
        raise RunError(f"this policy cannot be written as ONNX: {cause}\nUse load_policy instead.") from error
    finally:
        logger.setLevel(level)
    for part in (program.model.graph, *program.model.graph.all_nodes()):
        part.metadata_props.clear()  # stack traces, with the paths of this machine
    return program
