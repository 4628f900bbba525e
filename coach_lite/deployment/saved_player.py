"""Lets the policy of a saved run play an agent in another run, or in an evaluation."""

from ..environments.fit import check_same_spaces
from ..environments.games.roster import Member
from ..errors import InputError
from ..multi_agent.fixed_policies import SavedPolicyParameters
from ..multi_agent.players import PolicyPlayer, Table
from ..storage.policy_facts import read_policy_facts
from .saved_runs import SavedRun


class SavedPlayer(PolicyPlayer):
    def __init__(self, params: SavedPolicyParameters, table: Table, member: Member) -> None:
        try:
            saved = SavedRun(params.run, params.checkpoint, params.preset)
            units = read_policy_facts(saved.path, saved.facts).values()
            is_known = any(member.name in unit.spaces.agents for unit in units)
            policy = saved.policy(params.agent or (member.name if is_known else None)).to(table.device)
            check_same_spaces(policy.spaces, member.spaces, f"the agent {member.name!r}")
        except InputError as error:
            raise params.error("run", str(error)) from error
        super().__init__(table, policy, policy if params.deterministic else policy.sample)
        self._checksums = [checksum for name, checksum in saved.checkpoint.checksums.items() if "policy" in name]

    def fingerprint(self) -> str:
        return " ".join(self._checksums)
