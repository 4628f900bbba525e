"""The environments' buffers as tensors on the training device."""

import math

import torch

from ..environments.buffers import StepBuffers


class Staging:
    """On the CPU these tensors are the buffers themselves. On CUDA, each step takes one transfer each way."""

    def __init__(self, buffers: StepBuffers, device: torch.device) -> None:
        self.on_host = device.type == "cpu"
        self.host_block, self.host_action = torch.from_numpy(buffers.block), torch.from_numpy(buffers.action)
        self.block, self.action = self.host_block.to(device), self.host_action.to(device)
        views = {}
        for name, offset, shape, dtype in buffers.layout:
            end = offset + math.prod(shape) * dtype.itemsize
            piece = torch.from_numpy(buffers.block[offset:end]) if self.on_host else self.block[offset:end]
            # A storage of its own for each, or the compiler would take them for overlapping views of mixed types.
            views[name] = torch.from_dlpack(piece.view(getattr(torch, dtype.name)).view(shape))
        self.observation = {key: views[f"observation/{key}"] for key in buffers.observation}
        self.next_observation = {key: views[f"next_observation/{key}"] for key in buffers.observation}
        self.info = {key: views[f"info/{key}"] for key in buffers.info}
        self.reward, self.terminated, self.truncated = views["reward"], views["terminated"], views["truncated"]

    def send_action(self) -> None:
        """Bring `action` to the environments' buffers."""
        if not self.on_host:
            self.host_action.copy_(self.action)

    def receive(self) -> None:
        """Bring what the environments have written to the device."""
        if not self.on_host:
            self.block.copy_(self.host_block, non_blocking=True)  # pageable memory is read before this returns
