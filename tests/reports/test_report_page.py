import csv
import itertools
import shutil
import signal
import subprocess
import sys
from urllib.parse import urljoin
from xml.etree import ElementTree

import numpy as np
import psutil
import pytest
from reports.synthetic_runs import amend, write_run, write_scores, write_sweep

import coach_lite as cl
from coach_lite.reports.build import report
from coach_lite.reports.curves import curve
from coach_lite.reports.runs import read_runs

playwright = pytest.importorskip("playwright.sync_api")
pytestmark = pytest.mark.skipif(not shutil.which("chromium"), reason="no chromium on PATH")


@pytest.fixture(scope="module")
def browser():
    with playwright.sync_playwright() as driver:
        yield driver.chromium.launch(executable_path=shutil.which("chromium"), args=["--disable-gpu", "--disable-quic"])


@pytest.fixture
def open_report(browser, tmp_path):
    """Opens the report on `tmp_path`. The test fails on any console message or request."""
    page, problems, file = browser.new_page(), [], tmp_path / "report.html"
    page.on("console", lambda message: problems.append(message.text))
    page.on("pageerror", lambda error: problems.append(error))
    page.on("request", lambda r: r.url.startswith((file.as_uri(), "blob:", "data:")) or problems.append(r.url))

    def opened(width=1280, **options):
        page.set_viewport_size({"width": width, "height": 720})
        report(tmp_path, file, **options)
        page.goto(file.as_uri())
        page.wait_for_selector("#curves .main-svg")
        return page

    yield opened
    page.close()
    assert problems == []


def drawn(page, section="#curves"):
    return page.eval_on_selector(f"{section} .plot", "plot => plot.data")


def texts(page, selector):
    """Of the elements that can be seen."""
    return [" ".join(text.split()) for text in page.locator(f"{selector}:visible").all_inner_texts()]


def boxes(page, selector):
    return page.locator(f"{selector}:visible").evaluate_all(
        "all => all.map(one => one.getBoundingClientRect().toJSON())"
    )


def in_view(page, selector):
    (box,) = boxes(page, selector)
    return box["top"] >= 0 and box["bottom"] <= page.viewport_size["height"]


def saved(page, button):
    with page.expect_download() as download:
        page.locator(button).first.click()
    return download.value


def saved_svg_text(page):
    return list(ElementTree.parse(saved(page, "#curves button").path()).getroot().itertext())


def zoom(page):
    """Drags over the middle of the first chart, and returns the new ranges."""
    before, area = ranges(page), boxes(page, "#curves .nsewdrag")[0]
    page.mouse.move(area["x"] + 0.3 * area["width"], area["y"] + 0.3 * area["height"])
    page.mouse.down()
    page.mouse.move(area["x"] + 0.7 * area["width"], area["y"] + 0.7 * area["height"], steps=3)
    page.mouse.up()
    page.wait_for_function("() => !document.querySelector('#curves .plot').layout.xaxis.autorange")
    assert ranges(page) != before
    return ranges(page)


def ranges(page):
    return page.eval_on_selector("#curves .plot", "({ layout }) => [layout.xaxis.range, layout.yaxis.range]")


def test_controls_change_the_curves(tmp_path, open_report):
    write_sweep(tmp_path, seeds=3, rows=20)
    page = open_report()
    lines = [trace for trace in drawn(page) if trace["showlegend"]]
    assert [(line["name"], line["x"][-1]) for line in lines] == [("ppo", 40960), ("ppo_trl", 40960)]
    finals = [float(path.read_text().splitlines()[-1].split(",")[2]) for path in tmp_path.glob("ppo/Cheetah/*/*.csv")]
    assert lines[0]["y"][-1] == pytest.approx(sum(finals) / 3)
    assert sum("fill" in trace for trace in drawn(page)) == 2

    page.select_option("#spread", "seeds")
    assert len(drawn(page)) == 2 * (3 + 1)
    page.select_option("#axis", "seconds")
    assert 90 < drawn(page)[-1]["x"][-1] < 110
    page.select_option("#metric", "kl/projected")
    assert {trace["name"] for trace in drawn(page)} == {"ppo_trl"}
    page.check("#log")
    assert page.eval_on_selector("#curves .plot", "plot => plot.layout.yaxis.type") == "log"

    page.click("text=Trust region")
    page.wait_for_selector("#diagnostics .main-svg")
    assert texts(page, "#trust-region .legend label") == ["ppo", "ppo_trl"]
    assert in_view(page, "#trust-region .legend") and in_view(page, "#trust-region .key")
    names = [trace["name"] for trace in drawn(page, "#diagnostics") if trace["showlegend"]]
    assert names == ["ppo, raw", "ppo_trl, raw", "ppo_trl, projected"]
    assert texts(page, "#settings :is(dt, .value)") == ["agent_params.clipping", "0.2 ppo", "0.0 ppo_trl"]
    assert "└─ head of ppo" in page.inner_text("#networks")
    page.uncheck("#legend >> text=ppo_trl")
    page.wait_for_selector("#curves >> text=Not logged by the ticked methods")


def test_names_stay_text_on_a_page_of_runs_in_progress(tmp_path, open_report):
    name = "</script><img src=x><b>%{y}</b> $a.b_$ &amp;"
    write_run(tmp_path / "a", name, name, score=None, metrics=f"steps,seconds,{name}\n1,1,5\n2,2,", **{name: name})
    write_run(tmp_path / "b", "just started", name, score=None, metrics="")
    (tmp_path / "<i>foreign").mkdir()
    page = open_report()
    assert page.locator("img").count() == 0
    for place in ["#legend", "#curves figcaption", "#curves .ytitle", "#scores", "#settings", "#networks", "#runs"]:
        assert name in page.text_content(place)
    assert " ".join(saved_svg_text(page)).count(name) == 3  # the legend wraps it
    assert "<i>foreign" in page.inner_text("#left-out")
    assert "2 unfinished" in page.inner_text("header")
    assert page.is_hidden("#trust-region")


@pytest.mark.slow
def test_200_runs_draw_only_the_charts_in_view(tmp_path, open_report):
    write_sweep(tmp_path, levels=[f"level {index:02}" for index in range(20)])
    page = open_report()
    assert page.locator("#curves .js-plotly-plot").count() < 20
    page.locator("#curves figure").last.scroll_into_view_if_needed()
    page.wait_for_selector("#curves figure:last-child .main-svg")
    assert (tmp_path / "report.html").stat().st_size < 10e6


@pytest.mark.slow
def test_smoothing_draws_what_the_figures_do_and_the_saved_chart_follows(tmp_path, open_report):
    write_sweep(tmp_path, levels=["Hopper"], seeds=4, rows=50)
    short = tmp_path / "ppo/Hopper/0/metrics.csv"
    short.write_text("".join(short.read_text().splitlines(keepends=True)[:30]))
    raw = curve(read_runs([tmp_path / "ppo"])[0], "training_return", "steps")
    page = open_report(smoothing=10)
    paths = []
    for percent in (10, 30, 0):
        if paths:
            page.fill("#smoothing", str(percent))
        expected = raw.smoothed(percent)
        band, _, mean = drawn(page)[:3]
        assert mean["y"] == pytest.approx(expected.mean, abs=0.01)
        assert band["y"][:50] == pytest.approx(expected.mean + expected.margin, abs=0.01)
        svg = ElementTree.parse(saved(page, "#curves button").path()).getroot()
        assert (f"training_return, smoothed over {percent}%" in svg.itertext()) == (percent > 0)
        paths.append(svg.find(".//{*}path[@class='js-line']").get("d"))
    assert len(set(paths)) == 3


@pytest.mark.slow
def test_a_saved_chart_names_the_lost_runs_and_the_unit_of_its_steps(tmp_path, open_report):
    write_scores(tmp_path, {"iql": [1, None]})
    for run in tmp_path.iterdir():
        amend(run / "parameters.json", type="BatchRLGraphManager")
    svg = ElementTree.parse(saved(open_report(), "#curves button").path()).getroot()
    assert {"iql, 1 unfinished", "updates"} <= set(svg.itertext())


@pytest.mark.slow
def test_a_log_scale_never_hides_negative_returns(tmp_path, open_report):
    write_scores(tmp_path, {"low": [-900, -500, -100]}, "Pendulum")
    write_scores(tmp_path, {"high": [10, 20, 900]}, "Walker")  # its interval reaches below zero
    page = open_report()
    page.check("#log")
    assert page.eval_on_selector_all("#curves .plot", "all => all.map(plot => plot.layout.yaxis.type)") == [
        "linear",
        "log",
    ]
    assert "linear scale" in page.text_content("#curves .ytitle")
    for area, line, band in zip(
        *(boxes(page, f"#curves {part}") for part in (".nsewdrag", ".js-line[style*='stroke-width: 2']", ".js-fill")),
        strict=True,
    ):
        assert area["top"] <= band["top"] < line["top"] < line["bottom"] < band["bottom"] <= area["bottom"]
    page.uncheck("#legend >> text=high")
    assert page.is_disabled("#log") and "needs positive values" in page.inner_text("#learning")


@pytest.mark.slow
def test_unticking_reaches_every_table_and_export_and_keeps_the_zoom(tmp_path, open_report):
    write_scores(tmp_path, {"base": range(10, 15), "loser": range(5), "winner": range(20, 25)})
    for file in tmp_path.glob("run_loser*/parameters.json"):
        amend(file, name="other")
    page = open_report()
    assert texts(page, ".ranking tbody .method") == ["winner highest", "base", "loser"]
    assert texts(page, ".verdict") == ["significantly better", "significantly worse"]
    assert saved(page, "text=Save CSV").path().read_bytes() == (tmp_path / "report.csv").read_bytes()

    page.locator("#legend").scroll_into_view_if_needed()
    zoomed = zoom(page)
    page.uncheck("#legend >> text=loser")
    page.fill("#smoothing", "30")
    assert ranges(page) == zoomed
    assert not page.is_checked("#scores-legend >> text=loser")
    assert not any("loser" in text for text in texts(page, ":is(tr, #settings, #networks)"))
    rows = csv.DictReader(saved(page, "text=Save CSV").path().read_text("utf-8-sig").splitlines())
    assert [row["method"] for row in rows] == ["base", "winner"]
    latex = saved(page, "text=Save LaTeX").path().read_text()
    assert "{winner}" in latex and "loser" not in latex and latex.endswith("\\end{table}\n")

    for name in ("base", "winner"):
        page.uncheck(f"#legend >> text={name}")
    page.wait_for_selector("#curves >> text=No method is ticked")
    assert texts(page, ".ranking") == []
    page.check("#legend >> text=winner")
    assert ranges(page) == zoomed


@pytest.mark.slow
def test_unlike_presets_are_readable_at_every_width(tmp_path, open_report):
    for name in ("c51", "dqn", "nec", "ppo_clipped", "ppo_trl", "rainbow", "sac", "td3"):
        preset = cl.load_preset(name)
        for seed, score in enumerate([-1500, -1501, -1510]):
            run = write_run(tmp_path / name / str(seed), name, preset.env_params.level, seed, score)
            (run / "parameters.json").write_text(preset.model_dump_json())
    page = open_report()
    for width in (1400, 1240, 700, 420):
        page.set_viewport_size({"width": width, "height": 800})
        page.wait_for_function("() => document.documentElement.scrollWidth <= innerWidth")
        for box in boxes(page, ":is(.ranking tbody :is(.method, .iqm, .words), .setting dt, .setting dd)"):
            assert box["left"] >= 0 and box["right"] <= width and box["width"] > 100

        # Each seed is a dot, at the place that the labels of the scale give to its score.
        labels = ".ranking:first-child th .strip span"
        values = [float(text.replace(",", "")) for text in texts(page, labels)]
        places = [box["x"] + box["width"] / 2 for box in boxes(page, labels)]
        dots = [box["x"] + box["width"] / 2 for box in boxes(page, ".ranking:first-child tbody tr:first-child .dot")]
        assert np.interp(dots, places, values) == pytest.approx([-1500, -1501, -1510], abs=0.5)
        assert np.ptp(dots) < 0.1 * np.ptp(places)
        assert all(left["right"] < right["left"] for left, right in itertools.pairwise(boxes(page, labels)))

    assert "(none)" not in page.text_content("#settings") and len(texts(page, ".setting")) < 100
    for name in ("c51", "nec", "ppo_clipped", "ppo_trl", "sac", "td3"):
        page.uncheck(f"#legend >> text={name}")
    shown = texts(page, "#disputed .setting")
    assert "agent_params.algorithm.double_q false dqn true rainbow" in shown
    assert not any(text.endswith(" dqn rainbow") for text in shown)  # the two agree on those


@pytest.mark.slow
def test_twelve_methods_are_whole_and_distinct_in_a_saved_chart_and_in_print(tmp_path, browser, open_report):
    names = [f"method_{index}" for index in range(11)] + [
        "half_cheetah_ppo_trl (learning_rate=0.0003, batch_size=1024)"
    ]
    for level in ["Ant-v4", *(f"level {index}" for index in range(6))]:
        write_scores(tmp_path, {name: [100 + place] for place, name in enumerate(names)}, level)
    page = open_report(width=703)  # that of A4, within the margins
    download = saved(page, "#curves button")
    assert download.suggested_filename == "Ant-v4_training_return_by_steps.svg"
    with browser.new_page() as picture:
        picture.set_content(download.path().read_text())
        (legend,), (whole,) = boxes(picture, ".legend > .bg"), boxes(picture, "body > svg")
        entries = boxes(picture, ".legendtext")
        assert len(entries) == 12 and legend["bottom"] <= whole["bottom"] and legend["right"] <= whole["right"]
        assert all(entry["bottom"] <= legend["bottom"] and entry["right"] <= legend["right"] for entry in entries)
        assert len(set(picture.eval_on_selector_all(".legendlines path", "all => all.map(l => l.style.stroke)"))) == 12

    assert page.locator("#curves .js-plotly-plot").count() < 7
    page.emulate_media(media="print")
    page.evaluate("() => dispatchEvent(new Event('beforeprint'))")
    assert page.evaluate("() => document.documentElement.scrollWidth") <= 703
    assert (
        page.eval_on_selector_all("#curves .plot", "all => all.map(p => p.querySelectorAll('.js-line').length)")
        == [12] * 7
    )
    for frame, chart in zip(boxes(page, "#curves .plot"), boxes(page, "#curves .main-svg:first-child"), strict=True):
        assert (chart["width"], chart["height"]) == (frame["width"], frame["height"])
    page.emulate_media(media="screen")
    page.evaluate("() => dispatchEvent(new Event('afterprint'))")
    page.locator("#legend").scroll_into_view_if_needed()
    page.wait_for_function("() => document.querySelector('#curves .main-svg').clientWidth > 600")


@pytest.mark.slow
@pytest.mark.skipif(sys.platform == "win32", reason="Ctrl+C cannot be sent to one process")
def test_a_watched_page_follows_runs_and_keeps_the_readers_choices(tmp_path, browser):
    runs = write_scores(tmp_path / "runs", {"a": [None], "b": [None]})
    command = [sys.executable, "-c", "from coach_lite.cli import main; main()", "report", "runs", "--watch"]
    with (
        subprocess.Popen(command, cwd=tmp_path, stdout=subprocess.PIPE, text=True) as process,
        browser.new_page() as page,
    ):
        try:
            address = process.stdout.readline().split()[-1]
            listening = [link.laddr.ip for link in psutil.Process(process.pid).net_connections()]
            assert listening == ["127.0.0.1"]
            assert page.request.get(urljoin(address, "/")).status == 404

            page.add_init_script("const wait = setTimeout; setTimeout = (call, ms) => wait(call, Math.min(ms, 500))")
            page.goto(address)
            page.wait_for_selector("#curves .main-svg")
            page.uncheck("#legend >> text=b")
            zoomed = zoom(page)
            with (runs / "run_a_Hopper_0/metrics.csv").open("a") as file:
                file.write("3000000,9,7\n4000000,10,")
            page.wait_for_function("() => document.querySelector('#curves .plot').data.at(-1).x.at(-1) === 3e6")
            amend(runs / "run_a_Hopper_0/result.json", evaluation_return=123.5)
            write_scores(tmp_path / "later", {"c": [5]}, "Walker").rename(runs / "later")
            page.wait_for_selector("#curves figure:nth-child(2) .js-line")
            assert texts(page, ".ranking tbody .iqm") == ["123.5", "5.000"]
            assert ranges(page) == zoomed and not page.is_checked("#legend >> text=b")

            runs.rename(tmp_path / "moved")
            page.wait_for_selector("#status >> text=runs is not a directory")
            (tmp_path / "moved").rename(runs)
            process.send_signal(signal.SIGINT)
            assert "Wrote report.html" in process.communicate()[0] and process.returncode == 0
            page.wait_for_selector("#status >> text=the command has stopped")
            assert "123.5" in page.inner_text("#scores")
        finally:
            process.kill()
