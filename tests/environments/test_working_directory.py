"""Levels that name a module in the working directory, which a console script does not have in its path."""

import sys

import gymnasium
import pytest

from coach_lite.environments.levels import find_level
from coach_lite.errors import InputError

CORRIDOR = """
import gymnasium

class Corridor(gymnasium.Env):
    pass

gymnasium.register("Hallway-v0", entry_point=Corridor)
"""


@pytest.fixture(autouse=True)
def elsewhere(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", [entry for entry in sys.path if entry not in ("", ".")])
    yield
    gymnasium.registry.pop("Hallway-v0", None)
    for name in ("hallway", "halls", "halls.hallway"):
        sys.modules.pop(name, None)


@pytest.mark.parametrize("module", ["hallway", "halls.hallway"])
@pytest.mark.parametrize("name", ["Corridor", "Hallway-v0"])
def test_a_module_there_is_found(module, name, tmp_path):
    file = tmp_path / f"{module.replace('.', '/')}.py"
    file.parent.mkdir(exist_ok=True)
    file.write_text(CORRIDOR)
    found = find_level(f"{module}:{name}")
    assert getattr(found, "entry_point", found) is sys.modules[module].Corridor


def test_a_missing_module_leaves_the_path_alone_and_the_error_offers_a_file():
    before = list(sys.path)
    with pytest.raises(InputError, match=r"as in 'halls/hallway\.py:Corridor'"):
        find_level("halls.hallway:Corridor")
    assert sys.path == before


def test_no_file_is_offered_when_the_module_lacks_one_of_its_own_imports(tmp_path):
    (tmp_path / "hallway.py").write_text("import absent_simulator")
    with pytest.raises(InputError, match=r"'absent_simulator'\. Check the name, or install it\.$"):
        find_level("hallway:Corridor")
