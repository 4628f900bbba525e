from pathlib import Path
from typing import Annotated, Any

import typer

from .options import Device, Eager, Level, Preset, Settings, Steps, Threads, configured


def run(
    preset: Preset,
    level: Level = None,
    seed: Annotated[int | None, typer.Option(metavar="N", help="0, or that of the run being resumed.")] = None,
    steps: Steps = None,
    settings: Settings = None,
    out: Annotated[Path | None, typer.Option(metavar="DIR", help="The run directory. A new one under runs/.")] = None,
    resume: Annotated[bool, typer.Option("--resume", help="Continue the run in --out, or start it.")] = False,
    start_from: Annotated[
        Path | None, typer.Option("--from", metavar="DIR", help="Begin with the weights of this run or checkpoint.")
    ] = None,
    device: Device = "auto",
    threads: Threads = None,
    eager: Eager = False,
    ray: Annotated[
        str | None, typer.Option(metavar="ADDRESS", help="Step environments on this Ray cluster: HOST:PORT, or auto.")
    ] = None,
) -> None:
    """Train an agent."""
    manager = configured(preset, level, steps, settings)
    launch: dict[str, Any] = {"out": out, "seed": seed, "resume": resume, "start_from": start_from}
    launch |= {"device": device, "threads": threads, "eager": eager}
    if ray is None:
        manager.improve(**launch)
    else:
        from ..experiments.sweeps.remote_steps import improve_on_ray

        improve_on_ray(manager, ray, **launch)
