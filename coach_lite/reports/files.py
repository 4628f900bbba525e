"""Read one file of a run as data, with a message that names the file and the fault."""

from collections.abc import Callable
from pathlib import Path

from pydantic import JsonValue, TypeAdapter, ValidationError

from ..errors import InputError
from ..secrets.settings import anonymous

MOST_MEGABYTES = {".json": 16, ".csv": 1000, ".jsonl": 100}
JSON_OBJECT = TypeAdapter(dict[str, JsonValue])


def read_file[Content](path: Path, parse: Callable[[Path], Content]) -> Content:
    if not path.is_file():
        raise InputError(f"{path.name} is missing.")
    if path.stat().st_size > MOST_MEGABYTES[path.suffix] * 1e6:
        raise InputError(f"{path.name} is over the limit of {MOST_MEGABYTES[path.suffix]} MB.")
    try:
        return parse(path)
    except ValidationError as error:
        problem = error.errors()[0]
        raise InputError(": ".join([path.name, *map(str, problem["loc"][:1]), problem["msg"]])) from None
    except (ValueError, RecursionError) as error:
        raise InputError(f"{path.name}: {str(error).strip()}") from None


def json_object(path: Path) -> dict[str, JsonValue]:
    """Without secrets, which a run of format 1 still holds."""
    content: dict[str, JsonValue] = anonymous(JSON_OBJECT.validate_json(path.read_text(encoding="utf-8-sig")))
    return content
