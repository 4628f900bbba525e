import json
import math
import random
import sys

import pytest

import coach_lite as cl
from coach_lite.overrides import parse_value
from coach_lite.references import load_file


@pytest.mark.parametrize("name", cl.list_presets())
def test_a_preset_survives_json_with_its_subclasses(name):
    manager = cl.load_preset(name)
    again = cl.Parameters.model_validate_json(manager.model_dump_json())
    assert [(path, type(node)) for path, node in again.walk()] == [(path, type(node)) for path, node in manager.walk()]
    assert again.model_dump() == manager.model_dump()


def test_units_infinities_and_layer_classes_survive_json():
    schedule = cl.ScheduleParameters(improve_steps=cl.EnvironmentEpisodes(5))
    embedder = cl.InputEmbedderParameters(input_clipping=(0, math.inf), dense_layer=cl.NoisyNetDense)
    for params in (schedule, embedder):
        assert type(params).model_validate_json(params.model_dump_json()) == params
    assert json.loads(schedule.model_dump_json())["improve_steps"]["type"] == "EnvironmentEpisodes"


@pytest.mark.parametrize(
    ("field", "value", "message"),
    [
        ("learning_rat", 0.1, "no such setting. Did you mean 'learning_rate'"),
        ("learning_rate", -1, "0 or greater, but got -1"),
        ("learning_rate", math.nan, "0 or greater"),
        ("learning_rate", cl.LinearSchedule(1, -1, 10), "0 or greater"),
        ("learning_rate", "fast", "a number or a schedule"),
        ("batch_size", True, "not be True or False"),
        ("optimizer_type", "LBFGS", "'Adam', 'RAdam' or 'RMSProp'"),
        ("middleware_parameters", {"scheme": "Deep"}, "a dict does not say which class"),
        ("middleware_parameters", cl.QHeadParameters(), "MiddlewareParameters"),
    ],
)
def test_keywords_and_assignments_are_refused_alike(field, value, message):
    params = cl.NetworkParameters()
    with pytest.raises(cl.SettingError, match=f"{field}: .*{message}"):
        cl.NetworkParameters(**{field: value})
    with pytest.raises(cl.SettingError, match=f"{field}: .*{message}"):
        setattr(params, field, value)
    assert params == cl.NetworkParameters()


def test_an_edit_inside_a_list_is_caught_at_launch_and_named_in_full():
    manager = cl.load_preset("ppo_trl")
    manager.agent_params.network_wrappers["main"].heads_parameters.append("a head")
    with pytest.raises(cl.SettingError, match=r"^agent_params\.network_wrappers\.main\.heads_parameters: "):
        manager.improve()


def test_agents_share_no_defaults_and_a_launch_shares_no_objects():
    first, layer = cl.DQNAgentParameters(), cl.Dense(8)
    first.network_wrappers["main"].middleware_parameters.scheme = [layer, layer]
    assert cl.DQNAgentParameters().network_wrappers["main"].middleware_parameters.scheme == "Medium"
    scheme = first.revalidated().network_wrappers["main"].middleware_parameters.scheme
    assert scheme[0] is not scheme[1] and scheme[0] is not layer


def test_an_unknown_tag_imports_nothing():
    with pytest.raises(ValueError, match="unknown"):
        cl.Parameters.model_validate({"type": "this:Anything"})
    assert "this" not in sys.modules


def test_each_form_of_path_resolves(tmp_path):
    (tmp_path / "parts").mkdir()
    (tmp_path / "parts" / "mine.py").write_text("class Far:\n    def __init__(self, params): pass\n")
    (tmp_path / "declares.py").write_text(
        "import coach_lite as cl\n"
        "class Near:\n    def __init__(self, params): self.params = params\n"
        "class Same(cl.Parameters):\n    path = 'Near'\n"
        "class File(cl.Parameters):\n    path = 'parts/mine.py:Far'\n"
        "class Module(cl.Parameters):\n    path = 'collections:UserList'\n"
        "class Property(cl.Parameters):\n    @property\n    def path(self): return 'Near'\n"
        "class Missing(cl.Parameters):\n    path = 'Neer'\n"
    )
    module = load_file(tmp_path / "declares.py")

    class Heir(module.Same):  # the path stays relative to the file that declared it
        size: int = 3

    built = [type(kind().build()).__name__ for kind in (module.Same, module.File, module.Module, module.Property)]
    assert built == ["Near", "Far", "UserList", "Near"]
    assert Heir().build().params.size == 3
    with pytest.raises(cl.SettingError, match=r"path: 'Neer' does not resolve.*Did you mean 'Near'"):
        module.Missing().build()


@pytest.mark.parametrize(
    ("schedule", "step", "value"),
    [
        (cl.ConstantSchedule(3), 99, 3),
        (cl.LinearSchedule(1, 0.5, 10), 4, 0.8),
        (cl.LinearSchedule(1, 0.5, 10), 400, 0.5),
        (cl.LinearSchedule(1, 0), 250, 0.75),
        (cl.ExponentialSchedule(8, 1, 0.5), 2, 2),
        (cl.ExponentialSchedule(8, 1, 0.5), 10**9, 1),
        (cl.ExponentialSchedule(1, 8, 2), 10**9, 8),
        (
            cl.PieceWiseSchedule(
                [(cl.ConstantSchedule(1), cl.EnvironmentSteps(10)), (cl.LinearSchedule(1, 0), cl.EnvironmentSteps(20))]
            ),
            15,
            0.75,
        ),
    ],
)
def test_schedule_values(schedule, step, value):
    assert schedule.value(step, 1000) == pytest.approx(value)


def test_schedules_stay_within_their_extremes():
    rng = random.Random(0)
    for _ in range(200):
        start, end = rng.uniform(0.1, 9), rng.uniform(0.1, 9)
        rate = rng.uniform(0.5, 0.999) if end < start else rng.uniform(1.001, 2)
        for schedule in (cl.LinearSchedule(start, end, rng.randint(1, 99)), cl.ExponentialSchedule(start, end, rate)):
            assert min(start, end) - 1e-12 <= schedule.value(rng.randint(0, 200)) <= max(start, end) + 1e-12


def test_an_exponential_schedule_that_goes_the_wrong_way_is_refused():
    with pytest.raises(cl.SettingError, match="never takes"):
        cl.ExponentialSchedule(1, 0.1, 1.5).value(0)


@pytest.mark.parametrize(
    ("text", "value"),
    [
        ("1e-3", 0.001),
        ("false", False),
        ("None", None),
        ("tanh", "tanh"),
        ("Hopper-v5", "Hopper-v5"),
        ("my.module:Env", "my.module:Env"),
        ("[Dense(8), cl.Dense(units=4)]", [cl.Dense(8), cl.Dense(4)]),
        ("LinearSchedule(1, 0, 1e3)", cl.LinearSchedule(1, 0, 1000)),
    ],
)
def test_command_line_values(text, value):
    assert parse_value(text) == value


def test_a_command_line_value_calls_nothing_but_parameter_classes():
    for text in ("print('x')", "load_preset('x')"):
        with pytest.raises(cl.InputError):
            parse_value(text)


def test_overrides_reach_into_dicts_lists_and_tuples_and_leave_the_original():
    manager = cl.load_preset("dqn_boltzmann")
    before = manager.model_dump()
    changed = manager.override(
        {
            "agent_params.network_wrappers.main.heads_parameters.0.dueling": True,
            "agent_params.memory.max_size.1": 5e3,
            "schedule_params.heatup_steps": 10,
        },
        level="Acrobot-v1",
        steps=110,
    )
    assert changed.agent_params.network_wrappers["main"].heads_parameters[0].dueling
    assert changed.agent_params.memory.max_size[1] == 5000
    assert changed.schedule_params.improve_steps == cl.EnvironmentSteps(100)
    assert changed.env_params.level == "Acrobot-v1"
    assert manager.model_dump() == before
