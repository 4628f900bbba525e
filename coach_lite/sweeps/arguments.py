"""The arguments that sweeps and studies have in common: the folder, the seeds and the length."""

from contextlib import AbstractContextManager
from pathlib import Path

from ..errors import InputError
from ..storage.run_directory import RUN, locked

MOST_RUNS = 100_000


def checked_folder(given: str | Path) -> Path:
    """The absolute path of a folder for many runs. Refuses one that cannot hold them."""
    out = Path(given).expanduser().absolute()
    if out.exists() and not out.is_dir():
        raise InputError(f"{out} is a file. Name a folder.")
    if (out / RUN).exists():
        raise InputError(f"{out} is a single run. Name a folder for many.")
    return out


def folder_lock(out: Path) -> AbstractContextManager[None]:
    """Keep a second sweep or study out of the folder."""
    return locked(out, ".sweep.lock")


def seed_range(first: int, count: int) -> range:
    """`count` consecutive seeds, from `first` on."""
    if first < 0 or count < 1:
        raise InputError(f"seeds start at 0 or later, and at least 1 is needed, but got {count} from {first}.")
    return range(first, first + count)


def length_paths(steps: int | None) -> list[str]:
    """The settings that `steps` overwrites."""
    return [] if steps is None else ["schedule_params.improve_steps"]
