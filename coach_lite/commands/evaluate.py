"""The `evaluate` command, and the arguments that name a saved policy."""

import json
import sys
from contextlib import redirect_stdout
from pathlib import Path
from typing import Annotated

import typer

from ..score_text import limit_lines, score_text
from .options import Level, Settings, assignments

RunDirectory = Annotated[Path, typer.Argument(metavar="DIR", help="A run directory.", show_default=False)]
Which = Annotated[str, typer.Option(metavar="WHICH", help="last, best, or the name of a folder in checkpoints/.")]
TrustedPreset = Annotated[
    str | None,
    typer.Option(
        metavar="FILE", help="The preset to execute, for a run with custom code. DIR itself gives its kept code."
    ),
]


def evaluate(
    directory: RunDirectory,
    episodes: Annotated[int | None, typer.Option(metavar="N", help="By default, as in the final evaluation.")] = None,
    seed: Annotated[int | None, typer.Option(metavar="N", help="Chooses the episodes. By default, the run's.")] = None,
    checkpoint: Which = "last",
    preset: TrustedPreset = None,
    level: Level = None,
    settings: Settings = None,
    opponent: Annotated[
        str | None, typer.Option(metavar="WHO", help="Who takes the other teams: a run, file.py:function or random.")
    ] = None,
    deterministic: Annotated[bool, typer.Option("--deterministic", help="Leave out any evaluation noise.")] = False,
    render: Annotated[bool, typer.Option("--render", help="Watch it in a window.")] = False,
    video: Annotated[Path | None, typer.Option(metavar="FILE", help="Film it, as MP4.")] = None,
    fps: Annotated[int, typer.Option(metavar="N", help="The video's frames a second. A step is one frame.")] = 30,
    as_json: Annotated[bool, typer.Option("--json", help="Print the result as JSON.")] = False,
) -> None:
    """Score, watch or film a trained policy."""
    from ..deployment import scores

    with redirect_stdout(sys.stderr):  # what a simulator prints is no part of the result
        result = scores.evaluate(
            directory,
            episodes,
            seed,
            checkpoint=checkpoint,
            preset=preset,
            level=level,
            settings=assignments(settings),
            opponent=opponent,
            deterministic=deterministic,
            render=render,
            video=video,
            fps=fps,
        )
    if as_json:
        print(json.dumps(result))
        return
    print(
        f"Evaluation return of {result['checkpoint']}: {score_text(result['evaluation_return'])}"
        f" (mean of {result['evaluation_episodes']} episodes, deviation {score_text(result['evaluation_std'])})."
    )
    if "evaluation/wins" in (means := result["metrics"]):
        print(", ".join(f"{means[f'evaluation/{name}']:.1%} {name}" for name in ("wins", "draws", "losses")) + ".")
    for line in limit_lines(result):
        print(line)
    if result["capped_episodes"]:
        print(f"{result['capped_episodes']} episodes were cut off at max_evaluation_episode_steps.")
    if video:
        print(f"Wrote {video}.")
