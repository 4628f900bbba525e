"""The base of every agent: networks whose heads it claims, an exploration policy, and a plan for the loop."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, ClassVar

import torch
from torch import Tensor, nn

from ..exploration.base import Exploration, ExplorationContext, ExplorationParameters
from ..exploration.sampling import Sampling
from ..functional.batches import Batch, Observation
from ..functional.decisions import ActionValues, Decision
from ..heads.value import ValueHead
from ..memories.base import Memory, MemoryContext
from ..networks.head import Head, HeadContext, HeadParameters
from ..networks.network import Branch, Network, NetworkParameters, Pass
from ..networks.targets import target_copy
from ..schedules import Scheduled
from ..spaces import ActionSpace, Leaf
from . import rules
from .composition import (
    batch_layout,
    branches_of,
    check_every_head_is_trained,
    check_network_names,
    find_branch,
    image_notices,
    name_branches,
    plan_targets,
    refuse_recurrence_on_actions,
)
from .plan import Cadence, Losses, Objective, Plan
from .settings import AgentParameters
from .unread_settings import misspelt_members, names_in_users_code, unread_settings
from .value_estimates import value_estimates


@dataclass(frozen=True)
class AgentContext:
    """The spaces as the agent sees them, after the filters."""

    observations: dict[str, Leaf]
    actions: ActionSpace
    num_envs: int
    privileged: tuple[str, ...] = ()
    """The keys of the observations that only critics see."""


class Agent(nn.Module):
    """A learning rule. A subclass claims its heads in its constructor, and sets `decision`.

    It defines `decide`, `losses` (or several `objectives`), `make_memory` and `cadence`. The loop does the rest.
    """

    decision: type
    """The class of what `decide` returns."""
    on_policy: ClassVar[bool] = False
    """Whether it learns only from what its present policy did. It then takes no heat-up."""
    learns_from_logged_data: ClassVar[bool] = False
    """Whether it can learn from actions that it did not choose."""
    needs_logged_data: ClassVar[bool] = False
    """Whether it can learn from nothing else."""
    supports_recurrence: ClassVar[bool] = True
    """Whether its networks may be recurrent."""
    uses_targets: ClassVar[bool] = True
    """False takes the target networks away from a base: `target_of` then returns the online head."""
    n_step = 1
    """How many rewards each transition of a batch adds up."""
    heatup_using_network_decisions = False
    """Whether heat-up acts with the exploration policy rather than uniformly."""
    bonus_joins_reward = True
    """Whether `bonus` is added to the reward. It is in `batch.extras["bonus"]` either way."""
    compiles_rounds = False
    """Whether `begin_round` and `end_round` are the same tensor operations each time, and worth compiling."""

    def __init__(
        self,
        params: AgentParameters,
        context: AgentContext,
        outputs: int | Mapping[str, int] = 1,
        several_epochs: bool = False,
    ) -> None:
        """Build the networks and the exploration policy.

        `outputs` is how many values each value head gives, for all networks or by network, where the default is 1.
        `several_epochs` tells the heads that each rollout is reused.
        """
        super().__init__()
        self.params, self.context = params, context
        rules.check_decision_is_declared(self)
        self.discount = Scheduled(params.algorithm.discount)
        self.networks = self._build_networks(outputs, several_epochs)
        self.online = nn.ModuleDict(self.networks)
        self.targets = nn.ModuleDict()
        self.columns: dict[str, Leaf] = {}
        """The shape of each thing that `notes` returns. A subclass fills it in its constructor."""
        self.notices = image_notices(self.networks)
        """What the user is told when training starts."""
        self.claimed: list[Branch] = []
        self._is_planned = False
        towers: list[Any] = [tower for network in self.networks.values() for tower in network.towers]
        self.recurrent_towers = [tower for tower in towers if tower.state_size]
        self.state_size = 0
        for tower in self.recurrent_towers:
            tower.state_start = self.state_size
            self.state_size += tower.state_size
        self.batch_size, self.sequence_length = batch_layout(params.network_wrappers, self.supports_recurrence)
        refuse_recurrence_on_actions(self.networks)
        name_branches(self.networks)
        self.exploration = self._build_exploration()

    def __setattr__(self, name: str, value: Any) -> None:
        if isinstance(value, Branch):
            vars(self)[name] = value  # not a submodule, since its network already is one
        elif isinstance(value, nn.Module) and "training" not in vars(self):
            raise rules.uninitialised(self)
        else:
            super().__setattr__(name, value)

    def claim(
        self, role: type[Head] = Head, name: str | None = None, *, ensemble: bool = True, example: str = ""
    ) -> Branch:
        """The head of this kind, or of this `name`, in whichever network it is. The agent must then train it.

        Among several heads of one kind, the kind alone finds the one without a `name`. Unless `ensemble`, the head may
        have no copies. `example` names a suitable parameter class, for the error if there is no such head.
        """
        branch = find_branch(self.params, self.networks, role, name, example)
        if not ensemble and len(branch.members) > 1:
            raise branch.params.error("", "the agent acts with one such head. Remove its copies, or the streams below.")
        self.claimed.append(branch)
        return branch

    def network_of(self, branch: Branch) -> str:
        """The name of the network that has this head."""
        for name, network in self.networks.items():
            if branch in network.branches:
                return name
        raise rules.broken(self, "network_of", "and target_of take what claim returns, and not a name or a target.")

    def target_of(self, branch: Branch) -> Branch:
        """The head's twin in a target copy of its network. The copy takes no gradient, and follows the network."""
        owner = self.network_of(branch)
        if not self.uses_targets:
            return branch
        if owner not in self.targets:
            if self._is_planned:
                fix = "Write self.target = self.target_of(head) in the constructor, and use that."
                raise rules.broken(self, "target_of", f"is first called too late for the copy to follow. {fix}")
            self.targets[owner] = target_copy(self.networks[owner])
        target: Any = self.targets[owner]
        return target.branches[self.networks[owner].branches.index(branch)]

    def takes_action(self, network: NetworkParameters) -> bool:
        """Whether this network gets the action as its input "action". It is asked while the networks are built."""
        return False

    def inputs_of(self, network: str) -> dict[str, Leaf]:
        """The form of the observations that the agent gives this network. It is asked while the networks are built."""
        return self.context.observations

    def joined_features(self, head: HeadParameters) -> int:
        """How many features `forward(head, *joined)` adds to a head's input. It is asked while networks are built."""
        return 0

    def ensemble_size(self) -> int:
        """The number of members in the `ActionValues` that `decide` returns. It is asked once the networks exist."""
        values = [branch for branch in branches_of(self.networks) if isinstance(branch.head, ValueHead)]
        values.sort(key=lambda branch: branch.params.name is not None)
        return len(values[0].members) if values and self.decision is ActionValues else 1

    def decide(self, forward: Pass) -> Decision:
        """What the exploration policy needs in order to act on `forward.observation`."""
        raise rules.missing(self, "decide")

    def inspect(self, forward: Pass, decision: Any) -> dict[str, Tensor]:
        """What `policy.inspect` shows besides the distribution of actions, with a leading axis of rows.

        By default that is "value" and "q_values", from the decision or from a claimed value head. It changes no state.
        """
        return value_estimates(self, forward, decision)

    def losses(self, batch: Batch) -> Losses:
        """The losses of the default objective, each with one entry for each row."""
        raise rules.missing(self, "losses")

    def objectives(self) -> Sequence[Objective]:
        """What learns in each update. By default, all networks learn from `losses`."""
        return [Objective(self.losses)]

    def make_memory(self, context: MemoryContext) -> Memory:
        """The memory that keeps the agent's experience."""
        raise rules.missing(self, "make_memory")

    def cadence(self) -> Cadence:
        """How much experience lies between rounds of updates, and how many updates a round has."""
        raise rules.missing(self, "cadence")

    def notes(self, forward: Pass, decision: Any, action: Tensor) -> dict[str, Tensor]:
        """The values of `columns` for a step being taken. They come back in `Batch.extras`. It changes no state."""
        return {}

    def bonus(self, step: Batch) -> Tensor:
        """An extra reward for the newest step of each environment. The loop calls it only if a subclass defines it.

        It may change buffers in place, such as running statistics.
        """
        return torch.zeros_like(step.reward)

    def sample(self, memory: Any) -> Batch:
        """The batch of one update."""
        return memory.sample()

    def begin_round(self, memory: Any) -> None:
        """Runs before each round of updates."""

    def end_round(self, memory: Any) -> dict[str, Tensor]:
        """Runs after each round of updates, and returns metrics."""
        return {}

    def before_targets_move(self, memory: Any, rate: Tensor) -> None:
        """Runs each time that the target networks are about to move this share of the way."""

    def check_on(self, observation: Observation) -> None:
        """Checks that need to run the networks, made once before training. Only the observation's form counts."""
        for network in self.networks.values():
            network.refuse_settings_that_users_parts_ignore(self.discount.tensor.device)
        for owner, field in unread_settings(self, self.params):
            owner.refuse_changed(field, because=f"nothing in {type(self).__name__} reads it")
        if misspelt := misspelt_members(self, self.params):
            name, meant = misspelt[0]
            raise rules.broken(self, name, f"is never used. Did you mean {meant!r}? If not, give it another name.")
        rules.check_acting(self, observation)

    def plan(self) -> Plan:
        """Check that the agent is whole, and describe it to the loop. No target network can be added afterwards."""
        self._is_planned = True
        check_every_head_is_trained(self.params, self.networks, self.claimed)
        self.params.algorithm.refuse_unread(branch.head for branch in self.claimed)
        rules.check_weights(self)
        has_bonus = type(self).bonus is not Agent.bonus
        return Plan(
            objectives=rules.checked_objectives(self),
            auxiliary=tuple(branch for branch in branches_of(self.networks) if branch not in self.claimed),
            cadence=rules.checked_cadence(self),
            targets=plan_targets(self.params, tuple(self.targets)),
            make_memory=self.make_memory,
            columns=rules.checked_columns(self),
            bonus=rules.checked_bonus(self) if has_bonus else None,
            batch_size=self.batch_size,
            sequence_length=self.sequence_length,
            n_step=self.n_step,
            on_policy=self.on_policy,
            learns_from_logged_data=self.learns_from_logged_data,
            needs_logged_data=self.needs_logged_data,
            heatup_using_network_decisions=self.heatup_using_network_decisions,
            compiles_rounds=self.compiles_rounds,
            notices=tuple(self.notices),
            users_names=partial(names_in_users_code, self, self.params),
        )

    def _build_networks(self, outputs: int | Mapping[str, int], several_epochs: bool) -> dict[str, Network]:
        params, actions = self.params, self.context.actions
        if not isinstance(outputs, Mapping):
            outputs = dict.fromkeys(params.network_wrappers, outputs)
        check_network_names(params, outputs)
        privileged = self.context.privileged
        unseen = privileged if self.decision is ActionValues else ()  # its value heads act, so none is a critic
        heads = HeadContext(
            0,
            {},
            actions,
            several_epochs=several_epochs,
            dense=params.exploration.dense_layer if params.exploration else None,
            distribution=params.algorithm,
            privileged=privileged,
            joined_features=self.joined_features,
        )
        action = Leaf.box([actions.width], low=-1, high=1) if actions.is_box else Leaf.box([actions.width])
        if not actions.dimensions:  # embedders make these one-hot
            highest = [options - 1 for options in actions.choices]
            action = replace(Leaf.box([actions.width], low=0, high=highest), categorical=True)
        networks = {}
        for name, network in params.network_wrappers.items():
            inputs = {key: leaf for key, leaf in self.inputs_of(name).items() if key not in unseen}
            context = replace(heads, observations=inputs, outputs=outputs.get(name, 1))
            networks[name] = network.build(context, action if self.takes_action(network) else None)
        return networks

    def _build_exploration(self) -> Exploration:
        context = ExplorationContext(self.context.actions, self.context.num_envs, self.ensemble_size())
        given = self.params.exploration
        exploration = given.build(context) if given else Sampling(ExplorationParameters(), context)
        if self.decision not in exploration.accepts:
            example = "EGreedyParameters" if self.decision is ActionValues else "AdditiveNoiseParameters"
            fix = "Set it to None." if self.decision in Sampling.accepts else f"Use {example}, for example."
            problem = f"{type(given).__name__} cannot act on the {self.decision.__name__} that this agent predicts."
            raise self.params.error("exploration", f"{problem if given else 'must be given.'} {fix}")
        return exploration
