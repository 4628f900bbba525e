"""Scores a saved policy, and shows or films it."""

import re
import sys
from contextlib import ExitStack
from numbers import Integral
from pathlib import Path
from types import FunctionType
from typing import Any

import numpy as np
import torch

from ..acting import evaluation
from ..acting.trained_policy import RunOrPolicy
from ..environments.base import EnvironmentParameters
from ..environments.fit import check_same_spaces
from ..environments.step_info import reading_info
from ..errors import InputError
from ..loop.settings import RunParameters
from ..multi_agent.fixed_policies import FixedPolicyParameters, ScriptedPolicyParameters, as_fixed_policy
from ..multi_agent.matches import Matches
from ..multi_agent.players import FINGERPRINTS, changed_players
from ..multi_agent.settings import MultiAgentParameters
from ..overrides import full_path
from ..parameters import as_json
from ..random_streams import Stream, apart, stream
from ..references import blaming_users_code
from ..storage.checkpoints import TRAINING
from ..units import EnvironmentEpisodes
from .saved_runs import Preset, SavedRun
from .video import Video

_USUAL_EPISODES = 20
_CHANGEABLE = "env_params.", "schedule_params.max_evaluation_episode_steps"


def evaluate(
    run: RunOrPolicy,
    episodes: int | None = None,
    seed: int | None = None,
    *,
    checkpoint: str = "last",
    preset: Preset = None,
    level: Any = None,
    settings: dict[str, Any] | None = None,
    opponent: Any = None,
    deterministic: bool = False,
    render: bool = False,
    video: str | Path | None = None,
    fps: int = 30,
) -> dict[str, Any]:
    """Play episodes with a run's policy. By default they are those of its final evaluation.

    `run` is the run's folder, or a policy, which brings its own checkpoint and environment.
    `level` and `settings` change the environment, or give again an object that the run could not store.
    `opponent` takes the other teams of a run with several agents: another run or its policy, a function, or "random".
    `deterministic` leaves out any evaluation noise.
    """
    if not isinstance(episodes, Integral | None):
        raise InputError(f"episodes must be a whole number, not {episodes!r:.80}. An environment is given as level=.")
    saved = SavedRun(run, checkpoint, preset)
    if opponent is not None and not saved.params.has_several_agents:
        raise InputError(f"{saved.path} has one agent, so there is no seat for an opponent.")
    opponent = _given_opponent(opponent)
    setting = saved.params.evaluation_setting
    settings = {re.sub(r"^evaluation_(?=env_params\.)", "", path): value for path, value in (settings or {}).items()}
    with saved.own_code():
        params = saved.playing_in(setting)
        for path in settings:
            _check_changeable(params, path)
        params = params.override(settings, level)
        changed_code = saved.check_environment(params, _vouched_by(params, settings, level), setting)
    schedule, seed = params.schedule_params, saved.facts["seed"] if seed is None else seed
    episodes = schedule.final_evaluation_episodes or _USUAL_EPISODES if episodes is None else episodes
    if episodes < 1 or seed < 0 or fps < 1:
        raise InputError(f"episodes and fps must be at least 1 and the seed at least 0, not {episodes}, {fps}, {seed}.")
    if render and video:
        raise InputError("an environment draws either to a window or to a video. Choose one.")
    mode = "human" if render else "rgb_array" if video else None
    sequence, length = stream(seed, Stream.FINAL_EVALUATION), EnvironmentEpisodes(num_steps=episodes)
    with saved.own_code(), ExitStack() as stack:
        film = stack.enter_context(Video(Path(video).expanduser(), fps)) if video else None
        count = 1 if mode else params.evaluation_copies(episodes)
        reading = reading_info(params.info_keys(), is_required=False)
        with params.naming_settings(), blaming_users_code(), apart(sequence, torch.device("cpu")), reading:
            try:
                environments = stack.enter_context(params.env_params.build(sequence, count, *filter(None, [mode])))
            except InputError as error:
                if preset is None and saved.facts.get("preset") and "no such Gymnasium id" in str(error):
                    error.add_note("If the run's preset registers it, and you trust that, give it with --preset FILE.")
                raise
        stack.enter_context(saved.own_threads())
        after_step = (lambda: film.add(environments.render())) if film else None
        if isinstance(params, MultiAgentParameters):
            with params.naming_settings(), blaming_users_code():
                rival = _opponent(saved, params, opponent, settings)
                matches = Matches(params, saved.policies(), environments, rival, deterministic)
            _note_changed_players(saved, matches)
            played = matches.play(length, sequence, after_step)
        else:
            policy, cap = saved.policy(), schedule.max_evaluation_episode_steps
            check_same_spaces(policy.spaces, environments.spaces)
            played = evaluation.evaluate(policy, environments, length, sequence, cap, deterministic, after_step)
    return {
        "checkpoint": saved.checkpoint.path.name,
        "seed": seed,
        "evaluation_return": float(np.mean(played.returns)),
        "evaluation_std": float(np.std(played.returns)),
        "evaluation_episodes": len(played.returns),
        "capped_episodes": played.capped,
        "returns": [float(score) for score in played.returns],
        "lengths": [episode.length for episode in played.episodes],
        "metrics": {name: mean for name, mean in played.metrics().items() if name != "evaluation_return"},
        "changed_code": changed_code,
        **played.against(params.episode_limits()),
    }


def _given_opponent(given: Any) -> FixedPolicyParameters | None:
    """A function is looked up now, since its name may mean an older one in the run's kept code."""
    opponent = as_fixed_policy(given)
    if not isinstance(opponent, FixedPolicyParameters | None):
        raise InputError(f"the opponent must be a run, a policy, a function or 'random', not {given!r:.80}.")
    return opponent.bound() if isinstance(opponent, ScriptedPolicyParameters) else opponent


def _opponent(
    saved: SavedRun, params: MultiAgentParameters, given: FixedPolicyParameters | None, settings: dict[str, Any]
) -> FixedPolicyParameters | None:
    """The one that is given, or else the run's own. A stored script is code, which the caller must vouch for."""
    own = params.evaluation_opponent() if given is None else None
    for fixed in (*params.agents_params.values(), own):
        if isinstance(fixed, FixedPolicyParameters):
            saved.require_trust(fixed, _vouched_by(params, settings, None))
    return own if given is None else given


def _note_changed_players(saved: SavedRun, matches: Matches) -> None:
    """Only a checkpoint that can be resumed knows whom the run has played."""
    players = [player for player in matches.fixed_players if player.fingerprint()]
    if players and (saved.checkpoint.path / TRAINING).is_file():
        fingerprints = saved.checkpoint.arrays(TRAINING)[f"environments/{FINGERPRINTS}"]
        for agent in changed_players(players, fingerprints):
            print(f"The policy that plays {agent!r} has other weights than {saved.path} met.", file=sys.stderr)


def _check_changeable(params: RunParameters, path: str) -> None:
    whole = full_path(params, path)
    entries = params.agents_params.items() if isinstance(params, MultiAgentParameters) else ()
    fixed = [f"agents_params.{key}." for key, entry in entries if isinstance(entry, FixedPolicyParameters)]
    if not f"{whole}.".startswith((*_CHANGEABLE, *fixed)) or whole == "env_params":
        raise InputError(f"{path} cannot change after training. Set env_params, or max_evaluation_episode_steps.")


def _vouched_by(params: RunParameters, settings: dict[str, Any], level: Any) -> list[Any]:
    """What the caller has named, and so trusts: as it was given, and as the settings now hold it."""
    code = [value for value in settings.values() if isinstance(value, type | FunctionType)]
    names = [f"{value.__module__}:{value.__qualname__}" for value in code]
    if isinstance(level, EnvironmentParameters):
        return [settings, names, as_json(level)]
    return [settings, names, None if level is None else params.env_params.level]
