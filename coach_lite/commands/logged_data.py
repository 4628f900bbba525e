"""The `record` and `estimate` commands."""

import json
from pathlib import Path
from typing import Annotated

import typer

from ..score_text import score_text
from .evaluate import RunDirectory, TrustedPreset, Which
from .options import Level

Epsilon = Annotated[float, typer.Option(metavar="P", help="The policy's chance of a uniformly random action.")]
Data = Annotated[
    Path,
    typer.Argument(metavar="DATA", help="A CSV or Parquet file, or a Parquet or Minari folder.", show_default=False),
]


def record(
    directory: RunDirectory,
    out: Annotated[Path, typer.Option(metavar="FILE", help="The new CSV file.", show_default=False)],
    steps: Annotated[int, typer.Option(metavar="N", help="Environment steps to log.")] = 20_000,
    epsilon: Epsilon = 0.1,
    seed: Annotated[int, typer.Option(metavar="N", help="Chooses the episodes and the random actions.")] = 0,
    checkpoint: Which = "last",
    preset: TrustedPreset = None,
    level: Level = None,
) -> None:
    """Log a trained policy's episodes as CSV, with the probabilities of its discrete actions."""
    from ..offline import logged_data

    made = logged_data.record(directory, out, steps, epsilon, seed, checkpoint=checkpoint, preset=preset, level=level)
    score = score_text(made["mean_return"])
    print(f"Wrote {out}: {made['steps']:,} steps, {made['episodes']:,} episodes, mean return {score}.")


def estimate(
    directory: RunDirectory,
    data: Data,
    epsilon: Epsilon = 0.0,
    discount: Annotated[float | None, typer.Option(metavar="G", help="By default, the agent's.")] = None,
    checkpoint: Which = "last",
    preset: TrustedPreset = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print the result as JSON.")] = False,
) -> None:
    """Judge a trained policy on held-out logged episodes, with no environment."""
    from ..off_policy_evaluation.estimates import as_text
    from ..offline import logged_data

    result = logged_data.estimate(directory, data, epsilon, discount=discount, checkpoint=checkpoint, preset=preset)
    print(json.dumps(result) if as_json else "\n".join([*result["notes"], as_text(result)]))
