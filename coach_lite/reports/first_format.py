"""Matches runs of format 1, which stored neither the types of values nor any code, with equal runs of format 2."""

from ..secrets.settings import stands_for
from .runs import Run
from .settings import Settings, matters
from .users_code import without_level_code

_LEAST_STEPS = "agent_params.algorithm.min_steps_per_environment"
_ROLLOUT = "agent_params.algorithm.num_consecutive_playing_steps.num_steps"
_IDLE_WHEN_NULL = ("env_params.privileged_observations", "agent_params.algorithm.in_action_space")
_NETWORK_ADDITIONS = {
    "padding": ("0", "num_filters"),
    "layer_norm": ("false", "batchnorm"),
    "std_floor": ("0.0", "initial_std"),
    "flatten_input": (None, "input_rescaling"),
}
"""For each new setting, its idle value (None is any), and an older one that tells its owner from a user's class."""


def complete_settings(runs: list[Run]) -> None:
    """A run of format 1 takes the settings of its equals. If those differ among themselves, it keeps its own."""
    later = [run for run in runs if run.identity.format > 1 and not run.identity.code_changes]
    for run in (run for run in runs if run.identity.format == 1):
        equals = [other for other in later if other.identity.name == run.identity.name and _is_equal(run, other)]
        choices = [other.settings for other in equals if other.identity.level == run.identity.level]
        choices = choices or [without_level_code(other.settings) for other in equals]
        choices = [{path: text for path, text in choice.items() if matters(path)} for choice in choices]
        if choices and all(choice == choices[0] for choice in choices):
            run.settings = {path: text for path, text in run.settings.items() if not matters(path)} | choices[0]


def _is_equal(old: Run, new: Run) -> bool:
    ours, theirs = old.untyped_settings, _without_idle_additions(new.untyped_settings)
    different = {path for path, _ in ours.items() ^ theirs.items() if matters(path)}
    # Digits in a placeholder mean that the value may be an ordinary setting, which cannot be compared here.
    return all(stands_for(theirs.get(path), ours.get(path)) and "#" not in theirs[path] for path in different)


def _without_idle_additions(settings: Settings) -> Settings:
    """Without the settings that format 1 lacks, where they leave a run as it was then."""
    least, rollout, count = (settings.get(path, "") for path in (_LEAST_STEPS, _ROLLOUT, "env_params.num_envs"))
    if least == "null" and rollout.isdecimal() and count.isdecimal():
        # `RolloutAlgorithmParameters.rollout_steps` has this rule, but importing it would import torch.
        is_idle = int(count) <= 32 or int(rollout) > 7 * int(count)
    else:
        is_idle = least == "1"
    kept = {
        path: text
        for path, text in settings.items()
        if not (_is_idle_in_networks(path, text, settings) or _is_idle_elsewhere(path, text, count))
    }
    return {path: text for path, text in kept.items() if not (is_idle and path == _LEAST_STEPS)}


def _is_idle_elsewhere(path: str, text: str, count: str) -> bool:
    if path == "env_params.batch_next_step":
        return text == "false" or (text == "null" and count.isdecimal() and int(count) <= 32)
    return path in _IDLE_WHEN_NULL and text == "null"


def _is_idle_in_networks(path: str, text: str, settings: Settings) -> bool:
    owner, _, name = path.rpartition(".")
    if name not in _NETWORK_ADDITIONS:
        return False
    idle_text, neighbour = _NETWORK_ADDITIONS[name]
    return idle_text in (None, text) and f"{owner}.{neighbour}" in settings
