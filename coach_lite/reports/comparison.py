"""All that a report shows: the methods that were found, their table, and what was left out."""

from dataclasses import dataclass
from pathlib import Path

from ..errors import InputError, suggest
from .curves import LEADING_METRICS
from .methods import Method, group_methods
from .metrics_file import AXES
from .outcomes import State
from .runs import LeftOut, Run, read_runs
from .table import Table, score_table
from .terminal import left_out_lines, printable


@dataclass
class Comparison:
    methods: list[Method]
    table: Table
    left_out: list[LeftOut]

    @property
    def runs(self) -> list[tuple[Method, Run]]:
        return [(method, run) for method in self.methods for seeds in method.levels.values() for run in seeds]

    @property
    def metrics(self) -> list[str]:
        """The returns first."""
        logged = {metric for _, run in self.runs for metric in run.metrics} - set(AXES)
        return [metric for metric in LEADING_METRICS if metric in logged] + sorted(logged - set(LEADING_METRICS))


def compare(directories: list[Path], baseline: str | None, skip: Path | None, watched: bool = False) -> Comparison:
    """While `watched` runs are training, a baseline that has not started yet gives way to the first method."""
    runs, left_out = read_runs(directories, skip)
    if not runs:
        advice = "No runs were found. Give a directory that `run` or `sweep` wrote."
        raise InputError("\n".join([advice, *left_out_lines(left_out)]))
    methods, repeats = group_methods(runs)
    by_name = {method.name: method for method in methods}
    more_to_come = watched and any(run.outcome.state is State.UNFINISHED for run in runs)
    if baseline is not None and baseline not in by_name and not more_to_come:
        raise InputError(printable(f"The baseline {baseline!r} is not a method here. {suggest(baseline, by_name)}"))
    table = score_table(methods, by_name[baseline] if baseline in by_name else methods[0])
    return Comparison(methods, table, left_out + repeats)
