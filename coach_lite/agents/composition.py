"""Checks of an agent's networks as a whole, made before the first step."""

from collections import Counter
from collections.abc import Collection, Iterable, Mapping

from torch import nn

from ..errors import suggest
from ..functional.batches import Observation
from ..networks.embedders import InputEmbedder
from ..networks.head import Head
from ..networks.middlewares import RecurrentMiddlewareParameters
from ..networks.network import Branch, Network, NetworkParameters
from ..networks.randomness import source_of_randomness
from ..parameters import Parameters
from ..spaces import ActionSpace
from .plan import Targets
from .settings import AgentParameters, TargetNetworkParameters


def require_actions(agent: Parameters, actions: ActionSpace, fits: bool, wanted: str) -> None:
    """Refuse the actions unless `fits`. `wanted` completes the sentence "This agent needs ..."."""
    if not fits:
        problem = f"{type(agent).__name__} needs {wanted}, but the actions are {actions}."
        raise agent.error("", f"{problem} Choose another agent, or change them with an output_filter.")


def image_notices(networks: Mapping[str, Network]) -> list[str]:
    """A line for each network that flattens a picture, as those of most presets do, since they are made for vectors."""
    notices = []
    for name, network in networks.items():
        embedders = [part for part in network.modules() if isinstance(part, InputEmbedder)]
        if keys := sorted({key for embedder in embedders for key in embedder.flat_images}):
            notices.append(
                f"The network {name!r} reads the image {keys[0]!r} as one flat vector. To convolve it, set the scheme"
                f" of its embedder in network_wrappers.{name}.input_embedders_parameters to 'Medium'."
            )
    return notices


def branches_of(networks: Mapping[str, Network]) -> list[Branch]:
    """The heads of all the networks."""
    return [branch for network in networks.values() for branch in network.branches]


def check_network_names(agent: AgentParameters, used: Iterable[str]) -> None:
    """Refuse names that torch cannot hold, and any that the agent's code uses but that no network has."""
    names = agent.network_wrappers
    if not names or not all(name.isidentifier() for name in names):
        raise agent.error("network_wrappers", "needs a network, with a name of letters, digits and underscores.")
    if taken := [name for name in names if hasattr(nn.ModuleDict(), name)]:
        raise agent.error("network_wrappers", f"torch reserves the name {taken[0]!r}. Choose another.")
    if unknown := [name for name in used if name not in names]:
        problem = f"the agent uses a network called {unknown[0]!r}, but there is none."
        raise agent.error("network_wrappers", f"{problem} {suggest(str(unknown[0]), names)}")


def find_branch(
    agent: AgentParameters, networks: Mapping[str, Network], role: type[Head], name: str | None, example: str
) -> Branch:
    """The one head that `Agent.claim` asks for."""
    if not (isinstance(role, type) and issubclass(role, Head)):
        fix = "as in claim(cl.ValueHead), or a name, as in claim(name='cost')"
        raise agent.error("path", f"claim takes a subclass of Head, {fix}, but got {role!r}.")
    kind = example or role.__name__
    found = [branch for branch in branches_of(networks) if isinstance(branch.head, role)]
    if name is not None:
        if named := [branch for branch in found if branch.name == name]:
            return named[0]
        others = ", ".join(repr(branch.name) for branch in found) or "none"
        problem = f"{type(agent).__name__} needs a head like {kind} with name={name!r}, but has {others}."
        raise agent.error("network_wrappers", f"{problem} Add one, or set the name of one.")
    if len(found) > 1:
        found = [branch for branch in found if branch.params.name is None] or found
    if len(found) != 1:
        problem = f"needs exactly one head like {kind}, but has {len(found)}."
        fix = " For an ensemble, set num_output_head_copies. A head that is claimed by name needs a `name`."
        raise agent.error("network_wrappers", f"{type(agent).__name__} {problem}{fix if found else ''}")
    return found[0]


def plan_targets(agent: AgentParameters, networks: tuple[str, ...]) -> Targets | None:
    """How the target copies of these networks move. Settings without copies are refused, and so is the reverse."""
    settings = agent.target_settings()
    if not networks:
        if settings:
            settings.refuse_changed(*TargetNetworkParameters.model_fields, because="the agent has no target network")
        return None
    if settings is None:
        problem = f"the agent has a target network, but {type(agent.algorithm).__name__} does not say how it moves."
        raise agent.error("algorithm", f"{problem} Add TargetNetworkParameters to the bases of that class.")
    period = settings.num_steps_between_copying_online_weights_to_target
    return Targets(networks, settings.rate_for_copying_weights_to_target, period)


def batch_layout(networks: Mapping[str, NetworkParameters], supports_recurrence: bool) -> tuple[int | None, int]:
    """The batch size and sequence length, on which all of an agent's networks must agree."""
    first_name, first = next(iter(networks.items()))
    lengths = set()
    for network in networks.values():
        if network.batch_size != first.batch_size:
            problem = f"must equal that of {first_name!r}, {first.batch_size}: they share batches."
            raise network.error("batch_size", f"{problem} With --set or override, a bare batch_size sets them all.")
        if isinstance(middleware := network.middleware_parameters, RecurrentMiddlewareParameters):
            lengths.add(length := middleware.sequence_length)
            if not supports_recurrence:
                raise middleware.error("", "this agent cannot train a recurrent network. Stack observations instead.")
            if len(lengths) > 1:
                raise middleware.error("sequence_length", "must be the same in all networks: they share batches.")
            if (first.batch_size or 0) % length:
                raise network.error("batch_size", f"must be a multiple of the sequence_length, {length}.")
    return first.batch_size, max(lengths, default=1)


def refuse_recurrence_on_actions(networks: Mapping[str, Network]) -> None:
    """Recurrent states move on while an action is being chosen, and so cannot depend on it."""
    for network in networks.values():
        middleware = network.params.middleware_parameters
        if network.takes_action and isinstance(middleware, RecurrentMiddlewareParameters):
            problem = "a network that takes the action cannot be recurrent."
            raise middleware.error("", f"{problem} Give this one FCMiddlewareParameters, or stack observations.")


def name_branches(networks: Mapping[str, Network]) -> None:
    """Number the heads that would share a name, since losses are kept by name."""
    seen: Counter[str] = Counter()
    for branch in branches_of(networks):
        seen[branch.name] += 1
        if seen[branch.name] > 1:
            if branch.params.name:
                raise branch.params.error("name", f"another head is called {branch.name!r} too. Rename one.")
            branch.name += f"_{seen[branch.name]}"


def check_every_head_is_trained(
    agent: Parameters, networks: Mapping[str, Network], claimed: Collection[Branch]
) -> None:
    """Refuse a head that only an agent can train, unless this agent has claimed it."""
    for branch in branches_of(networks):
        if branch not in claimed and not branch.head.auxiliary:
            problem = f"{type(agent).__name__} has no target for {type(branch.params).__name__}, so it would not learn."
            raise branch.params.error("", f"{problem} Remove it, or choose an agent that uses it.")


def refuse_random_layers(branch: Branch, observation: Observation) -> None:
    """A policy gradient is wrong unless learning sees the same distribution that acted."""
    if found := source_of_randomness(branch, observation):
        raise branch.params.error(
            "",
            f"{found} would make the policy that learns differ from the one that acted."
            " Remove dropout, batch norm and noisy layers from it, put your module in eval mode with .eval(),"
            " or give the critic a network of its own.",
        )
