"""Assembles towers and heads into a network, and runs the parts of it that are asked for."""

import re
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, Self

import torch
from torch import Tensor, nn

from ..errors import InputError
from ..functional.batches import Observation
from ..parameters import Count
from ..schedules import Scheduled
from ..spaces import Leaf
from .embedders import join
from .head import Head, HeadContext, HeadParameters
from .layers import takes_initializer
from .modes import Mode, NetworkPart, call_in_mode
from .optimizers import OptimizationParameters
from .stacks import Stack
from .towers import Tower, TowerParameters

_HOW_TO_PREDICT = "Write cl.Pass(batch.observation)(head)."


class NetworkParameters(OptimizationParameters, TowerParameters):
    """One network: its embedders, middleware and heads, and the optimiser that trains them."""

    path = "Network"

    heads_parameters: list[HeadParameters] = []
    """The heads that the agent needs, in any order, and any auxiliary heads."""
    use_separate_networks_per_head: bool = False
    """Whether each head has its own embedders and middleware. The optimiser is still shared."""
    replace_mse_with_huber_loss: bool = False
    """Whether scalar value heads use the Huber loss in place of the squared error."""
    batch_size: Count | None = 32
    """Transitions in one update, the same for all of an agent's networks. None is a whole rollout."""


class Branch(NetworkPart):
    """One entry of `heads_parameters`: a `Head` for each stream and copy, and the tower that feeds them."""

    def __init__(self, params: HeadParameters, tower: Tower, context: HeadContext) -> None:
        super().__init__()
        self.params = params
        vars(self)["tower"] = tower  # not a submodule, since the network owns it and branches may share it
        self.tower: Tower
        context = replace(context, features=tower.size + context.joined_features(params))
        self.members: list[Any] = [
            params.build(context) for _ in range(len(tower.streams) * params.num_output_head_copies)
        ]
        self.head = self.members[0]
        if not isinstance(self.head, Head):
            raise params.error("path", f"{type(self.head).__name__} must be a subclass of coach_lite.Head.")
        self.head.refuse_unused_settings()
        self.copies = nn.ModuleList(self.members[1:])
        default_name = re.sub(r"(?<=[a-z])(?=[A-Z])|(?<=[A-Z0-9])(?=[A-Z][a-z])", "_", type(params).__name__).lower()
        self.name = params.name or default_name.removesuffix("_parameters").removesuffix("_head")
        self.loss_weight = Scheduled(params.loss_weight)
        factor = params.rescale_gradient_from_head_by_factor
        self.gradient_factor = None if factor == 1 else Scheduled(factor)

    def forward(self, streams: list[Tensor], *joined: Tensor) -> list[Any]:
        if not isinstance(streams, list):
            raise InputError(f"the head {self.name!r} cannot be called directly. {_HOW_TO_PREDICT}")
        if self.gradient_factor is not None and torch.is_grad_enabled():
            streams = [x.detach() + self.gradient_factor() * (x - x.detach()) for x in streams]
        copies = self.params.num_output_head_copies
        if streams[0].shape[1:] != (self.tower.size,):
            problem = f"gives features of shape {tuple(streams[0].shape[1:])}, but its `size` is {self.tower.size}"
            raise InputError(f"{type(self.tower.streams[0]).__name__} {problem}. Set self.size in its constructor.")
        streams = [join([features, *joined]) for features in streams]
        predictions = [member(streams[index // copies]) for index, member in enumerate(self.members)]
        if not isinstance(predictions[0], self.head.predicts):
            kinds = f"{self.head.predicts.__name__}, not {type(predictions[0]).__name__}"
            raise self.params.error("path", f"{type(self.head).__name__}.forward must return {kinds}.")
        return predictions

    def loss(self, predictions: Sequence[Any], targets: Sequence[Any]) -> Tensor:
        """The weighted loss of each row, given one prediction and one target for each member."""
        return self.total([m.loss(p, t) for m, p, t in zip(self.members, predictions, targets, strict=True)])

    def total(self, losses: Sequence[Tensor]) -> Tensor:
        """The sum of the members' losses, times the head's `loss_weight`."""
        if not isinstance(losses[0], Tensor):
            raise self.params.error("path", f"{type(self.head).__name__}.loss must return a tensor, not {losses[0]!r}.")
        return self.loss_weight() * sum(losses[1:], losses[0])


class Network(nn.Module):
    """Towers and the branches on them. A `Pass` runs the parts that are asked for."""

    def __init__(self, params: NetworkParameters, context: HeadContext, action: Leaf | None = None) -> None:
        """`action` describes the action, for a critic that takes it as an input."""
        super().__init__()
        self.params, self.takes_action = params, action is not None
        if not params.heads_parameters:
            raise params.error("heads_parameters", "a network needs at least one head.")
        hidden = [
            () if self.takes_action or _is_critic(head) else context.privileged for head in params.heads_parameters
        ]
        # Heads that see different observations cannot share a tower.
        places = range(len(hidden)) if params.use_separate_networks_per_head else hidden
        towers = {
            place: Tower(params, context.observations, action, context.dense, context.backbones, keys)
            for place, keys in dict(zip(places, hidden, strict=True)).items()
        }
        context = replace(context, huber=params.replace_mse_with_huber_loss)
        self.towers = nn.ModuleList(towers.values())
        self.branches = [
            Branch(head, towers[place], context) for place, head in zip(places, params.heads_parameters, strict=True)
        ]
        self.heads = nn.ModuleList(self.branches)
        if context.huber and not any(branch.head.uses_huber for branch in self.branches):  # DQN's default may stay
            params.refuse_changed("replace_mse_with_huber_loss", because="no head here has a squared error")
        if params.batch_size == 1 and any(isinstance(layer, nn.BatchNorm1d) for layer in self.modules()):
            raise params.error("batch_size", "must be at least 2 for batch norm.")
        self._refuse_unregistered_layers()

    def train(self, mode: bool = True) -> Self:
        """Switching a whole policy changes nothing that a `Pass` does, and layers put in eval mode before stay so."""
        self.training = mode
        for part in (*self.towers, *self.branches):
            assert isinstance(part, NetworkPart)
            if mode:
                part.resume()
            else:
                part.pause()
        return self

    def refuse_settings_that_users_parts_ignore(self, device: torch.device) -> None:
        """Checked before training rather than when building, so that a saved policy always loads."""
        for module in self.modules():
            if isinstance(module, Tower):
                for audit in module.audits:
                    audit.refuse_unused_settings(module.leaves, device)
            elif isinstance(module, Stack) and not any(map(takes_initializer, module.modules())):
                module.params.refuse_changed("initializer", because="your own layers keep their own weights")

    def _refuse_unregistered_layers(self) -> None:
        weights = set(self.parameters())
        for module in self.modules():
            for name, held in vars(module).items():
                for item in held.values() if type(held) is dict else held if type(held) in (list, tuple) else ():
                    hidden = item.parameters() if isinstance(item, nn.Module) else [item]
                    if any(isinstance(weight, nn.Parameter) and weight not in weights for weight in hidden):
                        problem = f"{type(module).__name__}.{name} holds weights in a plain {type(held).__name__}"
                        raise self.params.error("", f"{problem}, where they would never learn. Use torch's ModuleList.")


def _is_critic(head: HeadParameters) -> bool:
    return getattr(head.component(), "can_be_critic", False)


class Pass:
    """One forward pass over an observation. Each tower and backbone runs at most once, however many heads ask."""

    def __init__(self, observation: Observation, mode: Mode = Mode.ACT) -> None:
        if not isinstance(observation, dict):
            raise InputError(f"a Pass takes an observation, not a {type(observation).__name__}. {_HOW_TO_PREDICT}")
        self.observation, self.mode = observation, mode
        self._outputs: dict[Tower, tuple[list[Tensor], list[Tensor]]] = {}
        self._features: dict[nn.Module, Tensor] = {}

    def __call__(self, branch: Branch, *joined: Tensor) -> list[Any]:
        """The prediction of each member of the branch. `joined` is what `Agent.joined_features` counts."""
        return call_in_mode(branch, self.mode, branch, self.features(branch), *joined)

    def features(self, branch: Branch) -> list[Tensor]:
        """The input of the branch's heads, from each stream of its tower."""
        return self._run(branch.tower)[0]

    def first_rows(self, count: int) -> "Pass":
        """The pass over only these rows, which keeps what the towers have computed. None of them may be recurrent."""
        part = Pass({key: rows[:count] for key, rows in self.observation.items()}, self.mode)
        part._outputs = {tower: ([x[:count] for x in streams], []) for tower, (streams, _) in self._outputs.items()}
        return part

    def next_state(self, towers: Sequence[Tower]) -> Tensor:
        """The recurrent state of these towers after the observation, joined."""
        return torch.cat([state for tower in towers for state in self._run(tower)[1]], -1)

    def _run(self, tower: Tower) -> tuple[list[Tensor], list[Tensor]]:
        if tower not in self._outputs:
            self._outputs[tower] = call_in_mode(tower, self.mode, tower, self.observation, self._features)
        return self._outputs[tower]
