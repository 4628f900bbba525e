"""The one place that reduces losses, differentiates them and moves weights."""

import math
from collections.abc import Callable, Sequence
from functools import partial

import torch
from torch import Tensor, nn

from ..agents.base import Agent
from ..agents.plan import Losses, Objective, Plan
from ..compiler.origins import is_users, users_override
from ..errors import InputError, RunError
from ..functional.batches import Batch
from ..memories.base import Memory
from ..metrics import Averages, DeviceTotals
from ..networks.network import Mode, Pass
from ..networks.optimizers import Optimizer, make_optimizer
from ..networks.targets import TargetUpdate
from ..schedules import Scheduled
from ..spaces import ACTION
from ..units import TrainingSteps

BEGIN, UPDATE, END = "begin_round", "update", "end_round"


class DivergedError(RunError):
    """A loss or a weight is no longer finite, so the run's present state is not worth keeping."""


class Learner(nn.Module):
    """Carries out an agent's plan. It owns an optimiser for each network, and moves the target networks."""

    def __init__(self, agent: Agent, plan: Plan, memory: Memory, averages: Averages) -> None:
        super().__init__()
        vars(self).update(agent=agent, memory=memory)  # not submodules: they are saved on their own
        self.agent: Agent
        self.memory: Memory
        self.plan, self.averages = plan, averages
        self.optimizers = _make_optimizers(agent)
        self.networks = nn.ModuleDict(self.optimizers)
        self.targets = nn.ModuleList(
            TargetUpdate(agent.networks[name], self.optimizers[name], target) for name, target in agent.targets.items()
        )
        self._has_dormant_weights = any(optimizer.dormant for optimizer in self.optimizers.values())
        self.target_rate = Scheduled(plan.targets.rate if plan.targets else 1.0)
        period = plan.targets.period if plan.targets else None
        self.update_moves_targets = isinstance(period, TrainingSteps) and period.num_steps <= 1
        self.target_period = None if self.update_moves_targets else period
        """How often the loop must call `move_targets`."""
        self.totals = {END: DeviceTotals(averages, memory.context.device)}
        self.steps: dict[str, Callable[[], None]] = {}
        """An update for each set of objectives that fall due together. The trainer puts compiled versions here."""
        self.cycle: list[str] = []
        names: dict[tuple[int, ...], str] = {}
        for number in range(1, math.lcm(*(objective.period for objective in plan.objectives)) + 1):
            due = tuple(index for index, objective in enumerate(plan.objectives) if number % objective.period == 0)
            if due not in names:
                names[due] = self._add_update([plan.objectives[index] for index in due])
            self.cycle.append(names[due])
        self.has_users_hooks = _has_users_hooks(agent)
        """Users' hooks may keep state in Python or have effects outside, so they are never compiled."""
        if plan.compiles_rounds and not self.has_users_hooks:
            self.steps |= {BEGIN: torch.no_grad()(self._begin_round), END: torch.no_grad()(self._end_round)}
        self.to(memory.context.device)

    def _add_update(self, objectives: Sequence[Objective]) -> str:
        """Make the step in which these objectives learn, and return its name."""
        networks = " and ".join(name for objective in objectives for name in objective.networks)
        name = UPDATE if len(objectives) == len(self.plan.objectives) else f"{networks or 'idle'} {UPDATE}"
        if name in self.steps:  # other objectives train the same networks
            name += f" {len(self.steps) + 1}"
        self.totals[name] = DeviceTotals(self.averages, self.memory.context.device)
        self.steps[name] = partial(self._update, name, objectives)
        return name

    def begin_round(self) -> None:
        """Let the memory and the agent prepare for a round of updates."""
        self.memory.begin_round()
        self.steps.get(BEGIN, self._begin_round)()

    def update(self, done_so_far: int) -> None:
        """Make the next update, in which the objectives that are due learn from one batch."""
        if self._has_dormant_weights and any(part.has_unfrozen_weights() for part in self.optimizers.values()):
            self.follow_unfrozen_weights()
        self.steps[self.cycle[done_so_far % len(self.cycle)]]()

    def follow_unfrozen_weights(self) -> None:
        """Give an optimiser state and a target copy to each weight that has been unfrozen for the first time."""
        for optimizer in self.optimizers.values():
            optimizer.adopt_unfrozen()
        for target in self.targets.children():
            assert isinstance(target, TargetUpdate)
            target.follow_unfrozen()

    def comes_from_freezing(self, holder: object, attribute: str) -> bool:
        """Whether freezing or unfreezing explains a change to this attribute. A resume then brings it back."""
        if isinstance(holder, Tensor):
            return attribute == "requires_grad" and holder in set(self.agent.online.parameters())
        if isinstance(holder, Optimizer):
            return attribute in ("groups", "weights", "dormant", "_buffers")
        is_target = any(holder is layer for layer in self.agent.targets.modules())
        return is_target and attribute in ("_parameters", "_buffers")

    def end_round(self) -> None:
        """Let the agent and the memory finish a round of updates."""
        self.steps.get(END, self._end_round)()
        self.memory.end_round()

    @torch.no_grad()
    def move_targets(self) -> None:
        """Move each target network towards its online network."""
        rate = self.target_rate()
        self.agent.before_targets_move(self.memory, rate)
        for target in self.targets:
            target(rate)

    def collect(self) -> None:
        """Move the metrics of the updates so far into `averages`, and stop the run if learning has diverged."""
        for totals in self.totals.values():
            totals.drain()
        sums = self.averages.sums
        broken = [name for name, (total, _) in sums.items() if "loss/" in name and not math.isfinite(total)]
        broken += [f"the network {name!r}" for name, part in self.optimizers.items() if not part.is_finite()]
        if broken:
            raise DivergedError(
                f"learning has diverged: {broken[0]} is not finite. Try a lower learning_rate, clip_gradients,"
                " or normalised observations and rewards."
            )

    def refuse_stray_weights(self) -> None:
        """Only weights that an optimiser knows learn, follow into target networks and fit the run's checkpoints."""
        for name, optimizer in self.optimizers.items():
            network, address = self.agent.networks[name], optimizer.flat.data_ptr()
            apart = {*optimizer.dormant.values(), *(g.weights[0] for g in optimizer.groups if g.flat is None)}
            for path, weight in network.named_parameters():
                if weight in apart or weight.untyped_storage().data_ptr() == address:
                    continue
                if any(weight is known for known in optimizer.weights):
                    if not weight.requires_grad:  # such as a teacher that follows its student
                        continue
                    raise RunError(f"a weight of {name!r} was replaced through .data and no longer learns. Use copy_.")
                raise RunError(
                    f"the weight {path!r} was added to {name!r} during the run, so it cannot learn. Create it in the"
                    " constructor, frozen until it is needed, or write new values into the old weight with copy_."
                )

    def _begin_round(self) -> None:
        self.agent.begin_round(self.memory)

    def _end_round(self) -> None:
        if metrics := self.agent.end_round(self.memory):
            self.totals[END].add(metrics)

    @torch.enable_grad()
    def _update(self, step: str, objectives: Sequence[Objective]) -> None:
        batch = self.agent.sample(self.memory)
        metrics: dict[str, Tensor] = {}
        for objective in objectives:
            losses = self.losses(objective, batch)
            means = {f"loss/{name}": _weighted_mean(name, rows, batch) for name, rows in losses.terms.items()}
            optimizers = [self.optimizers[name] for name in objective.networks]
            first, *others = means.values()
            gradients = iter(_gradients(sum(others, first), optimizers))
            with torch.no_grad():
                metrics |= means | losses.metrics
                if losses.priority is not None:
                    self.memory.update_priorities(batch, losses.priority)
                for optimizer in optimizers:
                    optimizer.step([next(gradients) for _ in optimizer.trainable])
        self.totals[step].add(metrics)
        if step == UPDATE and self.update_moves_targets:
            self.move_targets()

    def losses(self, objective: Objective, batch: Batch) -> Losses:
        """The objective's losses, and those of the auxiliary heads in the networks that it trains."""
        losses = objective.losses(batch)
        for network in (self.agent.networks[name] for name in objective.networks):
            inputs = batch.observation | ({ACTION: batch.action} if network.takes_action else {})
            forward = losses.forward or Pass(inputs, Mode.LEARN)
            for branch in (branch for branch in network.branches if branch in self.plan.auxiliary):
                if branch.name in losses.terms:
                    raise branch.params.error("name", f"the agent has a loss called {branch.name!r}. Choose another.")
                losses.terms[branch.name] = branch.loss(forward(branch), [batch] * len(branch.members))
        return losses


def _has_users_hooks(agent: Agent) -> bool:
    """Whether a user's code may run at the start or the end of a round."""
    if users_override(agent, BEGIN, END):
        return True
    return any(is_users(part) and hasattr(part, END) for part in agent.modules() if part is not agent)


def _make_optimizers(agent: Agent) -> dict[str, Optimizer]:
    """The agent's own defaults for a network are never refused, though another optimiser may not read them."""
    declared = type(agent.params).model_fields["network_wrappers"].default
    defaults = declared if isinstance(declared, dict) else {}
    return {name: make_optimizer(net.params, net, defaults.get(name)) for name, net in agent.networks.items()}


def _gradients(loss: Tensor, optimizers: Sequence[Optimizer]) -> Sequence[Tensor]:
    """The gradient of each weight that is not frozen."""
    weights = [weight for optimizer in optimizers for weight in optimizer.trainable]
    if weights and loss.requires_grad:
        return torch.autograd.grad(loss, weights, materialize_grads=True)
    if len(weights) == sum(len(optimizer.weights) + len(optimizer.dormant) for optimizer in optimizers):
        raise InputError("no loss depends on a weight, so nothing would learn. Is the prediction detached?")
    return [torch.zeros_like(weight) for weight in weights]


def _weighted_mean(name: str, rows: Tensor, batch: Batch) -> Tensor:
    if rows.shape != batch.reward.shape:
        raise InputError(
            f"the loss {name!r} has the shape {tuple(rows.shape)}, but must have one entry for each row:"
            f" {tuple(batch.reward.shape)}. Leave it unreduced, and check that no column meets a vector."
        )
    return (rows if batch.weight is None else rows * batch.weight).mean()
