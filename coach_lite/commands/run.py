"""The `run` command."""

from contextlib import nullcontext
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from ..compiler.cpu.head_start import early_builder
from ..errors import InputError
from .options import AcceptCodeChanges, Level, Settings, Steps, Threads, assignments, configured

if TYPE_CHECKING:
    from ..runs.graph_manager import GraphManager


def run(
    preset: Annotated[
        str | None,
        typer.Argument(help="A preset file, or the name of a shipped preset. A resume needs none.", show_default=False),
    ] = None,
    level: Level = None,
    seed: Annotated[int | None, typer.Option(metavar="N", help="0, or that of the run being resumed.")] = None,
    steps: Steps = None,
    settings: Settings = None,
    out: Annotated[Path | None, typer.Option(metavar="DIR", help="The run directory. A new one under runs/.")] = None,
    resume: Annotated[
        bool,
        typer.Option(
            "--resume",
            help="Continue the run in --out, or start it. With no preset, this executes its kept code.",
        ),
    ] = False,
    accept_code_changes: AcceptCodeChanges = False,
    start_from: Annotated[
        Path | None, typer.Option("--from", metavar="DIR", help="Begin with the weights of this run or checkpoint.")
    ] = None,
    device: Annotated[
        str | None, typer.Option(metavar="D", help="auto, which is the default, cpu, cuda or cuda:N.")
    ] = None,
    threads: Threads = None,
    eager: Annotated[
        bool | None,
        typer.Option("--eager/--no-eager", help="Do not compile: slower, but starts at once and can be debugged."),
    ] = None,
    ray: Annotated[
        str | None, typer.Option(metavar="ADDRESS", help="Step environments on this Ray cluster: HOST:PORT, or auto.")
    ] = None,
) -> None:
    """Train an agent."""
    given: dict[str, Any] = {"seed": seed, "start_from": start_from, "device": device, "threads": threads}
    given |= {"eager": eager, "accept_code_changes": accept_code_changes}
    if resume and preset and not out and Path(preset).is_dir():
        out, preset = Path(preset), None
    out = out and out.expanduser()  # a shell leaves the tilde in --out=~/runs
    if resume and out and (preset is None or _is_kept(preset, out)):
        from ..runs.resumption import reopened

        with reopened(out, assignments(settings), level, steps, given) as (manager, launch):
            _improve(manager, ray, launch)
    elif preset is None:
        raise InputError("name a preset to train, or continue a run with --resume --out DIR.")
    else:
        launch = {name: value for name, value in given.items() if value is not None}
        with nullcontext() if eager else early_builder(preset, [level, settings, threads]):
            _improve(configured(preset, level, steps, settings), ray, launch | {"out": out, "resume": resume})


def _is_kept(preset: str, out: Path) -> bool:
    from ..storage.run_directory import PARAMETERS
    from ..storage.stored_run import StoredRun

    is_inside = Path(preset).resolve().is_relative_to(out.resolve())
    return is_inside and (out / PARAMETERS).exists() and StoredRun(out).means_kept_code(preset)


def _improve(manager: "GraphManager", ray: str | None, launch: dict[str, Any]) -> None:
    if ray is None:
        manager.improve(**launch)
    else:
        from ..cluster.remote_steps import improve_on_ray

        improve_on_ray(manager, ray, **launch)
