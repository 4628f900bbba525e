"""Target networks: copies that share the frozen weights of their online network, and follow the others."""

from collections.abc import Iterator

import torch
from torch import Tensor, nn

from .copies import module_copy
from .flat_weights import buffer_name, flatten_weights, has_low_precision, refresh_master
from .modes import is_frozen_batch_norm
from .optimizers import Optimizer


def target_copy[Module: nn.Module](online: Module) -> Module:
    """A copy that does not learn. Frozen weights and frozen batch statistics are the very same tensors in both."""
    shared: list[Tensor] = [weight for weight in online.parameters() if not weight.requires_grad]
    shared += [buffer for layer in online.modules() if is_frozen_batch_norm(layer) for buffer in layer.buffers()]
    return module_copy(online, shared).requires_grad_(False)


def separate(target: nn.Module, tensor: Tensor) -> None:
    """Give a target its own copy of a tensor that it shares. A weight takes the statistics of its layer along."""
    own = tensor.detach().clone()
    if isinstance(tensor, nn.Parameter):
        own = nn.Parameter(own, requires_grad=False)
    for layer in target.modules():
        for name in [name for name, held in _own_tensors(layer) if held is tensor]:
            setattr(layer, name, own)
            if isinstance(tensor, nn.Parameter):
                for key, buffer in layer.named_buffers(recurse=False):
                    setattr(layer, key, buffer.clone())


def _own_tensors(layer: nn.Module) -> Iterator[tuple[str, Tensor]]:
    yield from layer.named_parameters(recurse=False, remove_duplicate=False)
    yield from layer.named_buffers(recurse=False, remove_duplicate=False)


class TargetUpdate(nn.Module):
    """Moves a target network towards the online one. Buffers, such as batch statistics, are copied."""

    def __init__(self, online: nn.Module, optimizer: Optimizer, target: nn.Module) -> None:
        super().__init__()
        self.networks = online, target  # in a tuple, since they are saved with the policy
        self._separate_learning_weights()
        paths = {weight: path for path, weight in online.named_parameters()}
        joined = [weight for group in optimizer.groups if group.flat is not None for weight in group.weights]
        self.online = optimizer.flat
        self.slots = [(weight, weight.detach()) for weight in joined]
        """Each weight of the flat buffer, and its place there, which it leaves if its `.data` is assigned."""
        self.target = flatten_weights([target.get_parameter(paths[weight]) for weight in joined], self.online.device)
        self.followed = {paths[weight] for weight in joined}
        self.pairs: list[tuple[Tensor, Tensor, Tensor | None]] = []
        """Each of the target's own weights outside the flat buffer, its online twin, and its float32 copy if any."""
        self.follow_unfrozen()

    def _separate_learning_weights(self) -> None:
        online, target = self.networks
        shared = set(target.parameters())
        for weight in online.parameters():
            if weight.requires_grad and weight in shared:
                separate(target, weight)

    def follow_unfrozen(self) -> None:
        """Give the target its own copy of each weight that has become trainable, and move that too from now on."""
        self._separate_learning_weights()
        online, target = self.networks
        twins = dict(target.named_parameters(remove_duplicate=False))
        for path, weight in online.named_parameters():
            if path not in self.followed and twins.get(path, weight) is not weight:
                master = twins[path].detach().float() if has_low_precision(weight) else None
                if master is not None:
                    self.register_buffer(buffer_name(path, "master"), master)
                self.pairs.append((twins[path], weight, master))
                self.followed.add(path)
        stored = target.state_dict(keep_vars=True)
        names = [name for name, buffer in online.named_buffers() if stored.get(name, buffer) is not buffer]
        places = [name.rpartition(".") for name in names]
        self.copied = [(target.get_submodule(path), online.get_submodule(path), name) for path, _, name in places]
        """The buffers by owner and name, since a module may assign a new tensor to its buffer."""

    @torch.no_grad()
    def forward(self, rate: Tensor) -> None:
        """Move the target this share of the way."""
        for weight, slot in self.slots:
            if not weight.requires_grad and weight.data_ptr() != slot.data_ptr():
                slot.copy_(weight)
        if self.target.numel():
            self.target.lerp_(self.online, rate)  # exact where the two are equal
        for own, online, master in self.pairs:
            if master is None:
                own.lerp_(online, rate.to(own.dtype))
            else:
                own.copy_(refresh_master(master, own).lerp_(online.float(), rate))
        for target, source, name in self.copied:
            getattr(target, name).copy_(getattr(source, name))
