"""Annotations are evaluated only on demand, so they may name what is imported for type checkers alone."""

import sys

import gymnasium
import pytest

import coach_lite as cl
from coach_lite.introspection import members_of

TASK = """
from typing import TYPE_CHECKING

from gymnasium.envs.classic_control import CartPoleEnv

if TYPE_CHECKING:
    from numbers import Real


class Task(CartPoleEnv):
    gravity: Real

    def __init__(self, gravity: Real = 9.8):
        super().__init__()
        self.gravity = gravity

    def reset(self, *, seed: Real | None = None, options=None):
        return super().reset(seed=seed, options=options)


def make(gravity: Real = 5.0) -> Task:
    return Task(gravity)
"""


@pytest.mark.skipif(sys.version_info < (3, 14), reason="annotations are evaluated at once")
@pytest.mark.parametrize("name", ["Task", "make"])
def test_an_environment_may_have_annotations_that_cannot_be_evaluated(tmp_path, name):
    (tmp_path / "task.py").write_text(TASK)
    level = f"{tmp_path / 'task.py'}:{name}"
    policy = cl.train("dqn", level, steps=20, out=tmp_path / "run", eager=True, final_evaluation_episodes=1)
    assert gymnasium.spaces.Discrete(2).contains(policy.act([0.0] * 4))


def test_annotations_add_no_member_to_a_class():
    class Annotated:
        size: int = 3

    assert not any(map(callable, members_of(Annotated).values()))
    assert members_of(Annotated)["size"] == 3
