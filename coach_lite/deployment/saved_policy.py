"""The policy of a saved run, ready to act."""

from ..acting.trained_policy import RunOrPolicy, TrainedPolicy
from .restored_policy import trained_policy
from .saved_runs import Preset, SavedRun


def load_policy(
    run: RunOrPolicy, checkpoint: str = "last", preset: Preset = None, *, agent: str | None = None
) -> TrainedPolicy:
    """The policy of a run's "last" or "best" checkpoint. Only a run with custom components needs its `preset`.

    In a run with several agents, `agent` names the one whose policy is wanted.
    """
    saved = SavedRun(run, checkpoint, preset)
    policy = trained_policy(saved.policy(agent), saved.path, saved.checkpoint)
    policy.preset = saved.given_preset
    return policy
