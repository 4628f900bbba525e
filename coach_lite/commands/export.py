"""The `export` command."""

from pathlib import Path
from typing import Annotated

import typer

from .evaluate import RunDirectory, TrustedPreset, Which


def export(
    directory: RunDirectory,
    onnx: Annotated[Path, typer.Option(metavar="FILE", help="The file to write.", show_default=False)],
    checkpoint: Which = "last",
    preset: TrustedPreset = None,
    agent: Annotated[
        str | None, typer.Option(metavar="NAME", help="Whose policy, in a run with several agents.")
    ] = None,
) -> None:
    """Write a trained policy as one ONNX file, from raw observations to the environment's actions."""
    from ..deployment.export import export_onnx

    summary = export_onnx(directory, onnx, checkpoint, preset, agent=agent)
    for side in ("inputs", "outputs"):
        print(f"{side}:", *(f"  {name}: {kind}" for name, kind in summary[side].items()), sep="\n")
    print(
        f"Wrote {onnx}. Under onnxruntime, its actions are within {summary['largest_difference']:.1g} of the policy's."
    )
