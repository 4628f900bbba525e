"""Lets the policy of a saved run play an agent in another run, or in an evaluation."""

from functools import partial

from ..environments.fit import check_same_spaces
from ..environments.games.roster import Member
from ..errors import InputError
from ..multi_agent.fixed_policies import SavedPolicyParameters
from ..multi_agent.players import PolicyPlayer, Respond, Table
from ..storage.policy_facts import read_policy_facts
from .saved_runs import SavedRun


class SavedPlayer(PolicyPlayer):
    def __init__(
        self, params: SavedPolicyParameters, table: Table, member: Member, without_noise: bool | None = None
    ) -> None:
        """With `without_noise`, it acts as in an evaluation, and leaves out the evaluation noise if that is True."""
        try:
            saved = SavedRun(params.run, params.checkpoint, params.preset)
            units = read_policy_facts(saved.path, saved.facts).values()
            is_known = any(member.name in unit.spaces.agents for unit in units)
            policy = saved.policy(params.agent or (member.name if is_known else None)).to(table.device)
            check_same_spaces(policy.spaces, member.spaces, f"the agent {member.name!r}")
        except InputError as error:
            raise params.error("run", str(error)) from error
        respond: Respond = policy if params.deterministic else policy.sample
        if without_noise is not None:
            respond = partial(policy, deterministic=without_noise)
        super().__init__(table, policy, respond)
        self._checksums = [checksum for name, checksum in saved.checkpoint.checksums.items() if "policy" in name]

    def fingerprint(self) -> str:
        return " ".join(self._checksums)
