from collections.abc import Iterator
from fnmatch import fnmatchcase
from typing import Annotated, Any

import typer

from .options import Device, Eager, Level, Preset, Presets, Settings, Steps, Threads, configured

# The headings of `list`, each with its presets' names or patterns. The longest pattern that fits a name decides.
PURPOSES = {
    "Start here": "ppo_trl ppo_clipped dqn sac",
    "Policy gradients": "ppo_* actor_critic policy_gradients acer",
    "Values, for discrete actions": "dqn_* *_dqn ddqn c51 rainbow pal mmc n_step_q pqn nec dfp",
    "Off-policy, for continuous actions": "sac_* ddpg td3 td7 tqc crossq naf",
    "Learning from logged data": "bc bc_* *_bc *_bcq cil iql iql_*",
    "Special kinds of task": "*_masked *_pixels *_hindsight *_tensor ppo_lstm ppo_rnd ppo_lagrangian wolpertinger",
    "Several agents": "mappo mappo_* foraging_* tic_tac_toe connect_four hac",
    "Larger benchmarks": "mujoco_* half_cheetah_* atari_* pong_* minatar_* minigrid_* *_lunar_lander",
    "Examples to copy": "custom_* munchausen_dqn coach_style_dqn",
    "Others": "*",
}


def list_presets() -> None:
    """List the shipped presets by purpose."""
    from ..runs import presets

    descriptions = presets.list_presets()
    width = max(map(len, descriptions))
    groups: dict[str, list[str]] = {purpose: [] for purpose in PURPOSES}
    for name, description in descriptions.items():
        groups[_purpose(name)].append(f"  {name:{width}}  {description}")
    print("\n\n".join("\n".join([f"{purpose}:", *lines]) for purpose, lines in groups.items() if lines))


def _purpose(name: str) -> str:
    purposes = {pattern: purpose for purpose, patterns in PURPOSES.items() for pattern in patterns.split()}
    return purposes[max((pattern for pattern in purposes if fnmatchcase(name, pattern)), key=len)]


def show(preset: Preset, level: Level = None, steps: Steps = None, settings: Settings = None) -> None:
    """Print a preset's resolved settings and its network graph."""
    from ..parameters import as_json
    from ..secrets.settings import hidden

    manager = configured(preset, level, steps, settings)
    graph = manager.describe()
    print(*_outline(hidden(as_json(manager))), "", graph, sep="\n")


def _outline(tree: Any, indent: str = "") -> Iterator[str]:
    """The keys that lead to a value, joined by dots, are its path for --set."""
    for key, value in tree.items() if isinstance(tree, dict) else enumerate(tree):
        if len(short := _on_one_line(value)) < 70 or not isinstance(value, dict | list):
            yield from [f"{indent}{key}: {short}"] * (key != "type")
        else:
            yield f"{indent}{key}: {value.get('type', '') if isinstance(value, dict) else ''}".rstrip()
            yield from _outline(value, indent + "  ")


def _on_one_line(value: Any) -> str:
    if isinstance(value, list):
        return f"[{', '.join(map(_on_one_line, value))}]"
    if not isinstance(value, dict):
        return repr(value)
    if "type" not in value:
        if len(value) == 1 and (kind := next(iter(value))).startswith("$"):
            return f"{kind[1:]}({_on_one_line(value[kind])})"
        return f"{{{', '.join(f'{key!r}: {_on_one_line(item)}' for key, item in value.items())}}}"
    return f"{value['type']}({', '.join(f'{k}={_on_one_line(item)}' for k, item in value.items() if k != 'type')})"


def validate(
    presets: Presets,
    seeds: Annotated[int, typer.Option(metavar="N", min=1, help="Try seeds 0 to N-1. Most of them must pass.")] = 1,
    settings: Settings = None,
    device: Device = "auto",
    threads: Threads = None,
    eager: Eager = False,
) -> None:
    """Train each preset against its own pass mark."""
    from ..runs import validation
    from ..runs.progress import Notices

    managers = [configured(preset, settings=settings) for preset in presets]
    for manager in managers:
        validation.check_has_pass_mark(manager)
    failed, launch = [], {"device": device, "threads": threads, "eager": eager, "callbacks": [Notices()]}
    for manager in managers:
        passes = 0
        for seed in range(seeds):
            verdict = validation.validate(manager, seed, **launch)
            print(f"{manager.name}, seed {seed}: {verdict}", flush=True)
            passes += verdict.passed
        failed += [str(manager.name)] * (2 * passes <= seeds)
    print(f"{len(managers) - len(failed)} of {len(managers)} presets passed.", *(f"Failed: {name}" for name in failed))
    raise typer.Exit(1 if failed else 0)
