"""What the figures for papers draw, and where."""

import itertools

import matplotlib
import pytest
from matplotlib.text import Text
from reports.synthetic_runs import write_run, write_scores

from coach_lite.reports import figures
from coach_lite.reports.comparison import compare
from coach_lite.reports.curves import curve

pytestmark = pytest.mark.slow
NAMES = [f"method_{index}" for index in range(11)] + ["half_cheetah_ppo_trl (learning_rate=0.0003, batch_size=1024)"]


def shown_texts(figure):
    """Without the labels of ticks that lie beyond their axis, which are not drawn."""
    figure.draw_without_rendering()
    beyond = []
    for axis in (axis for panel in figure.axes for axis in (panel.xaxis, panel.yaxis)):
        low, high = sorted(axis.get_view_interval())
        beyond += [tick.label1 for tick in axis.majorTicks if not low <= tick.get_loc() <= high]
        beyond += [tick.label1 for tick in axis.majorTicks[len(axis.get_majorticklocs()) :]]
    return [text for text in figure.findobj(Text) if text.get_visible() and text.get_text() and text not in beyond]


@pytest.mark.parametrize("levels", [["Hopper"], ["Ant", "Hopper", "Walker"]], ids=len)
def test_twelve_methods_are_named_and_distinct_and_no_text_overlaps(tmp_path, levels):
    for level in levels:
        scores = {name: [-1200 - 90 * place - seed for seed in range(3)] for place, name in enumerate(NAMES)}
        write_scores(tmp_path, scores, level)
    comparison = compare([tmp_path], None, None)
    with matplotlib.rc_context(figures.STYLE):
        drawn = dict(figures._figures(comparison, ["training_return"], 25))
        for name in ("scores", "training_return_by_steps"):
            texts = shown_texts(drawn[name])
            assert set(NAMES) <= {" ".join(text.get_text().split()) for text in texts}
            boxes = [(text.get_text(), text.get_window_extent()) for text in texts]
            assert [
                (a, b) for (a, first), (b, second) in itertools.combinations(boxes, 2) if first.overlaps(second)
            ] == []
            assert [text for text, box in boxes if drawn[name].bbox.count_contains(box.corners()) < 4] == []

    assert sum(len(line.get_xdata()) for line in drawn["scores"].axes[-1].lines if line.get_marker() == "o") == 12 * 3
    lines = drawn["training_return_by_steps"].axes[0].lines
    assert len({line.get_color() for line in lines}) == 12
    raw = curve(comparison.methods[0].levels[levels[0]], "training_return", "steps")
    assert lines[0].get_ydata().tolist() == raw.smoothed(25).mean.tolist() != raw.mean.tolist()


@pytest.mark.filterwarnings("error:constrained_layout")
def test_a_level_without_the_metric_has_an_empty_panel_and_no_file(tmp_path):
    write_scores(tmp_path, {"ppo": [1]}, "ALE/Pong")
    write_run(tmp_path / "started", level="Hopper", score=None, metrics="")
    files = figures.render_figures(compare([tmp_path], None, None), ["training_return"], 0, "test")
    assert {name for name in files if "steps" in name} == {
        "training_return_by_steps.pdf",
        "ALE_Pong_training_return_by_steps.pdf",
    }
