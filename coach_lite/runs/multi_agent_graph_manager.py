"""The preset of a run with several agents."""

from ..acting.policy import Policy
from ..multi_agent.settings import MultiAgentParameters
from .graph_manager import GraphManager


class MultiAgentGraphManager(GraphManager, MultiAgentParameters):
    """Several agents in a PettingZoo environment. Those that one key of `agents_params` matches share a policy."""

    def untrained_policies(self) -> dict[str, Policy]:
        """A new policy for each group. One copy of the environment is made to find the agents' spaces."""
        single = self.env_params.model_copy(update={"num_envs": 1, "num_workers": None})
        with self.model_copy(update={"env_params": single}).collector(0) as collector:
            roles = collector.roles.items()
        copies = self.env_params.num_envs
        return {
            name: Policy(role.agent_params, role.env_params, role.spaces, role.lanes * copies) for name, role in roles
        }
