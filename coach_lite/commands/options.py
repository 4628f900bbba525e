"""Arguments that several commands share."""

from typing import TYPE_CHECKING, Annotated, Any

import typer

if TYPE_CHECKING:
    from ..runs.graph_manager import GraphManager

Preset = Annotated[str, typer.Argument(help="A preset file, or the name of a shipped preset.", show_default=False)]
Presets = Annotated[list[str], typer.Argument(help="Preset files, or names of shipped presets.", show_default=False)]
Level = Annotated[
    str | None, typer.Option(metavar="ID", help="A Gymnasium id or module:Class, in place of the preset's.")
]
Steps = Annotated[int | None, typer.Option(metavar="N", help="Environment steps in all, heat-up included.")]
Settings = Annotated[
    list[str] | None,
    typer.Option("--set", metavar="PATH=VALUE", help="Change a setting, as in agent_params.algorithm.discount=0.9."),
]
Device = Annotated[str, typer.Option(metavar="D", help="auto, cpu, cuda or cuda:N.")]
Threads = Annotated[int | None, typer.Option(metavar="N", help="Torch threads. By default, chosen for the networks.")]
Eager = Annotated[bool, typer.Option("--eager", help="Do not compile: slower, but starts at once and can be debugged.")]
AcceptCodeChanges = Annotated[
    bool, typer.Option("--accept-code-changes", help="Resume although the training code has changed, and record that.")
]


def assignments(settings: list[str] | None) -> dict[str, Any]:
    """The values of --set, by their paths."""
    from ..overrides import parse_assignment

    return dict(map(parse_assignment, settings or []))


def configured(
    preset: str, level: str | None = None, steps: int | None = None, settings: list[str] | None = None
) -> "GraphManager":
    from ..runs.presets import load_preset

    return load_preset(preset).override(assignments(settings), level, steps)
