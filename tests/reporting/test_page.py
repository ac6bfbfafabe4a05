import base64
import os
import re
import shlex
import shutil
import subprocess
import sys
from html import escape
from html.parser import HTMLParser
from pathlib import Path
from xml.etree import ElementTree

import pytest
from result_folders import arm, curve, details, evaluation, judged, rater, run, write, write_sweep

from ordray.errors import UserError
from ordray.reporting import plots
from ordray.reporting.folder_contents import read_results
from ordray.reporting.page import write_report
from ordray.reporting.trials.page import finished_variables

HOSTILE = '="><script>alert(1)</script><img src=x onerror=alert(1)> {{ 7 * 7 }} $\\frac{$ 日本語'


class Page(HTMLParser):
    """What a browser would make of a folder's report."""

    def __init__(self, folder):
        super().__init__()
        self.source = Path(write_report(folder)).read_text(encoding="utf-8")
        self.elements, self.words = [], []
        self.feed(self.source)
        self.text = " ".join("".join(self.words).split())
        self.sections = [attributes["id"] for tag, attributes in self.elements if tag == "section"]
        self.charts = [base64.b64decode(each["src"].split(",")[1]) for tag, each in self.elements if tag == "img"]

    def handle_starttag(self, tag, attributes):
        self.elements.append((tag, dict(attributes)))
        self.words.append(" " * (tag in ("td", "th", "small")))

    def handle_data(self, data):
        self.words.append(data)


@pytest.fixture(scope="module")
def crowded(tmp_path_factory):
    """A sweep of twelve arms with every section, and hostile text wherever a user can put some."""
    names = [HOSTILE, "w" * 150, *(f"arm {index}" for index in range(10))]
    sets = {HOSTILE: {"mean": 0.6789}}
    arms = [arm(names[0], sets=sets, warnings=[HOSTILE], settings={"model.name": HOSTILE})]
    arms += [arm(name, 0.54 - index / 500, "better", sets=sets) for index, name in enumerate(names[1:])]
    bins = [{"predicted": 0.6, "observed": 0.55, "pairs": 600}, {"predicted": 0.9, "observed": 0.8, "pairs": 600}]
    models = ["$\\frac{$<b>\x1b", "s3://me:hunter2@b/m", "日本語"]
    in_config = [model.replace("me:hunter2", "REDACTED") for model in models]  # as an earlier release stored them
    folder = write_sweep(
        tmp_path_factory.mktemp("it's crowded"),
        arms,
        [run(curve=curve((0, 0.7), (20, end)), subsets={HOSTILE: judged(0.5)}) for end in (0.5, 0.6)],
        [(name, {"model.name": model}, "finished", 0.5 + len(model) / 99) for name in names for model in models],
        details(
            f"{HOSTILE} https://host/pairs.csv?token=hunter2 \u202e" + "long" * 100,
            reliability={"raw": bins, "calibrated": bins[:1]},
            raters=[rater(HOSTILE, verdict="reversed")],
            options=[{"value": 1.0, "votes": 9, "others_prefer_a": 0.8, "low": None, "high": None}],
        ),
        {"train": {"batch_size": 7}, "sweep": {"space": {"model.name": {"grid": in_config}}}},
        failures=[{"trial": "unlucky", "cause": HOSTILE}],
    )
    return folder, Page(folder)


def test_a_sweep_opens_with_its_verdict_and_has_every_section(crowded):
    _, page = crowded
    assert re.search(r"<h1>The best model beats a coin .* arm 9 is best on validation, and its lead", page.source, re.S)
    expected = "results sets settings search trials subsets curves reliability labels raters options worst data"
    assert page.sections == [*expected.split(), "reproduce"]
    for shown in ("0.5200 [0.5100, 0.5300]", "-0.0300 [-0.0400, -0.0200] better p = 0.010", "0.6789", "coin flip"):
        assert shown in page.text
    assert "predicted 91.2%, target 3.4%" in page.text
    assert "2,400 rows read, 2,393 pairs used; the rest: 7 no label" in page.text


def test_users_text_stays_text(crowded):
    _, page = crowded
    assert f"Failed: unlucky: {HOSTILE}" in page.text
    assert (
        page.source.count("<script") == 1 and "<script>for (const button" in page.source and "\u202e" not in page.source
    )
    assert not [name for _, attributes in page.elements for name in attributes if name.startswith("on")]
    in_charts = [text for chart in page.charts for text in ElementTree.fromstring(chart).itertext()]
    assert "日本語" in in_charts
    assert any(text.startswith("$\\frac{$<b>") for text in in_charts)


def test_no_secret_reaches_the_page_or_its_charts(crowded):
    _, page = crowded
    assert "token=REDACTED" in page.text
    assert "hunter2" not in page.source
    assert not any(b"hunter2" in chart for chart in page.charts)


def test_the_page_asks_for_nothing_outside_itself(crowded):
    _, page = crowded
    links = [each[name] for _, each in page.elements for name in ("src", "href") if name in each]
    assert links and all(link.startswith("data:") for link in links)
    assert "url(" not in page.source and "@import" not in page.source
    (policy,) = (each["content"] for _, each in page.elements if each.get("http-equiv") == "Content-Security-Policy")
    assert policy.startswith("default-src 'none'")


def test_the_command_to_reproduce_survives_a_shell(crowded):
    folder, page = crowded
    command = next(words for words in page.words if words.startswith("ordray sweep"))
    assert shlex.split(command) == ["ordray", "sweep", f"{folder}/config.yaml", f"output={folder}-again"]
    assert "train.batch_size: 7" in page.text and "train.epochs" not in page.text
    assert "ray 2.6" in page.text


def test_a_run_gives_the_same_page_every_time(tmp_path):
    folder = write(tmp_path, "train", run(curve=curve((0, 0.7), (20, 0.5)), warnings=["Mind the ties."]))
    page = Page(folder)
    assert "On 1,200 test pairs the model's accuracy is 75.0%, against 50.0%" in page.text
    assert "model, validation 1,200 0.7500 0.5321" in page.text and "Mind the ties." in page.text
    assert [each["title"] for _, each in page.elements if "title" in each][::5] == [
        "0.0: 30.0%",
        "0.5: 10.0%",
        "1.0: 60.0%",
    ]
    assert len(page.charts) == 2 and Page(folder).source == page.source


def test_an_evaluation_shows_rewardbench_and_nothing_of_training(tmp_path):
    bench = {"version": 2, "partial": True, "total": 0.654, "sections": {"Math": 0.321}, "subsets": {"Math": 0.321}}
    page = Page(write(tmp_path, "evaluate", evaluation(rewardbench=bench)))
    assert page.sections == ["results", "subsets", "worst", "data", "reproduce"]
    assert "RewardBench 2, partial" in page.text and "total 65.4%" in page.text and "Warnings" not in page.text


def test_a_run_with_only_ties_has_no_accuracy(tmp_path):
    ties = judged(0.6931, accuracy=None)
    page = Page(write(tmp_path, "train", run(test=ties, baselines={"coin flip": ties})))
    assert "All 1,200 test pairs are ties" in page.text and "model, test 1,200 – 0.6931" in page.text
    assert "None" not in page.text


@pytest.mark.parametrize(
    ("arms", "runs", "shown"),
    [
        ([arm("alone", seeds=[0])], None, "One seed cannot tell an arm from its luck"),
        ([arm("a", width=None), arm("b", 0.54, "too few groups", width=None)], None, "too few groups to tell"),
        (
            [arm("a", width=None), arm("b", None, "too few groups", width=None)],
            None,
            "shares no seed or decisive test pair",
        ),
        ([arm("a"), arm("b", 0.55, "no detectable difference", width=0)], None, "+0.0000 [+0.0000, +0.0000]"),
        ([arm("a"), arm("b", 0.5, "better")], [], "b is best"),
    ],
    ids=["one arm", "no intervals", "no values", "equal arms", "no trial folders"],
)
def test_a_sweep_with_little_in_it_still_has_a_page(tmp_path, arms, runs, shown):
    page = Page(write_sweep(tmp_path, arms, runs))
    assert shown in page.text and "curves" not in page.sections
    assert not re.search(r"\b(None|nan)\b", page.source)


def test_of_thousands_of_raters_only_the_busiest_doubtful_ones_are_named(tmp_path):
    raters = [rater(f"good-{index}") for index in range(3000)]
    raters += [rater(f"bad-{votes}.", votes, "reversed") for votes in range(100)]
    page = Page(write(tmp_path, "train", run(), details(raters=raters)))
    assert "3,100 in all: 3,000 ok 100 reversed" in page.text and "raters.csv" in page.text
    table, setting = page.text.split("labels.exclude_raters")
    assert re.findall(r"(?:good|bad)-(\d+)", table) == [str(votes) for votes in range(99, 84, -1)]
    assert setting.count("bad-") == 100 and "good-" not in setting


def test_stopped_and_failed_trials_are_told(tmp_path):
    failures = [{"trial": f"trial-{index}", "cause": "Out of memory."} for index in range(40)]
    folder = write_sweep(tmp_path, [arm("a")], failures=failures)
    summary = Path(folder, "summary.json")
    summary.write_text(summary.read_text().replace('"stopped": 0', '"stopped": 3'))
    text = Page(folder).text
    assert "Failed: trial-0 and 39 more: Out of memory." in text and "counted in no mean: 3 of the trials" in text


def test_seeds_of_unequal_length_are_matched_by_the_share_of_training_done(tmp_path):
    runs = [run(curve=curve((0, 0.7), (5, 0.6), (10, 0.5))), run(curve=curve((0, 0.7), (30, 0.3)))]
    (series,) = plots.curves(read_results(write_sweep(tmp_path, [arm("a")], runs)))[0].series
    assert series.line == [pytest.approx(point) for point in [(0, 0.7), (10, 0.55), (20, 0.4)]]
    assert series.band[-1] == pytest.approx((20, 0.3, 0.5))


@pytest.mark.parametrize(
    ("dimension", "high", "log"),
    [
        ({"grid": [0.001, 0.1]}, 0.1, True),
        ({"grid": [0.001, 0.002]}, 0.002, False),
        ({"loguniform": [0.001, 0.1]}, 0.002, True),
        ({"uniform": [0.001, 0.1]}, 0.1, False),
    ],
)
def test_a_settings_effect_is_of_finished_trials_on_an_axis_that_suits(tmp_path, dimension, high, log):
    tried = [(0.001, "finished", 0.5), (0.001, "finished", 0.7), (high, "finished", 0.4), (high, "stopped", 9)]
    trials = [("-a", {"train.lr": lr}, status, value) for lr, status, value in tried]
    folder = write_sweep(tmp_path, [arm("-a")], trials=trials, config={"sweep": {"space": {"train.lr": dimension}}})
    results = read_results(folder)
    (chart,) = finished_variables(results, results.summary)["trial_charts"]
    assert chart.log == log
    assert chart.series[0].dots == [(0.001, 0.5), (0.001, 0.7), (high, 0.4)]
    assert list(chart.series[0].line) == ([(0.001, 0.6), (high, 0.4)] if "grid" in dimension else [])


def test_the_best_so_far_steps_at_each_record_and_counts_failed_trials_as_spent(tmp_path):
    tried = [("finished", 0.6), ("failed", ""), ("finished", 0.7), ("finished", 0.5), ("stopped", ""), ("waiting", "")]
    trials = [("a", {"train.lr": 0.1}, status, value) for status, value in tried]
    results = read_results(
        write_sweep(tmp_path, [arm("a")], trials=trials, config={"sweep.space": {"train.lr": [0.1]}})
    )
    (series,) = finished_variables(results, results.summary)["best_so_far"].series
    assert series.steps == [(1, 0.6), (4, 0.5), (5, 0.5)]


def test_parallel_coordinates_place_a_range_on_its_scale_and_draw_the_winner_last(tmp_path):
    space = {"train.lr": {"loguniform": [0.001, 0.1]}, "loss.name": ["hinge", "cross_entropy"]}
    tried = [(0.001, "hinge", 0.7), (0.01, "cross_entropy", 0.5), (0.01, "cross_entropy", 0.7), (0.1, "hinge", 0.5)]
    trials = [("a", {"train.lr": lr, "loss.name": loss}, "finished", value) for lr, loss, value in tried]
    winner = arm("a", settings={"train.lr": 0.01, "loss.name": "cross_entropy"})
    results = read_results(write_sweep(tmp_path, [winner], trials=trials, config={"sweep": {"space": space}}))
    chart = finished_variables(results, results.summary)["parallel"]
    places = {axis.title: axis.places for axis in chart.axes}
    assert places["train.lr"] == pytest.approx([0, 1, 0.5]) and places["loss.name"] == [0, 0, 1]
    assert places["calibrated cross-entropy"] == pytest.approx([1, 0, 0.5])
    assert [line.is_winner for line in chart.lines] == [False, False, True]


def test_a_folder_without_finished_results_names_the_fix(tmp_path):
    with pytest.raises(UserError, match="Give the output folder of ordray train, evaluate, sweep, audit or check"):
        write_report(str(tmp_path))
    with pytest.raises(UserError, match=r"no summary\.json\. Run the same ordray sweep command again"):
        write_report(write(tmp_path, "sweep"))
    assert not (tmp_path / "report.html").exists()


def test_the_page_needs_no_heavy_package(tmp_path):
    program = (
        "import sys; from ordray.reporting.page import write_report; assert 'matplotlib' not in sys.modules;"
        "write_report(sys.argv[1]); assert not {'ray', 'torch', 'transformers'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", program, write(tmp_path, "train", run())], check=True)


@pytest.mark.skipif(not shutil.which("chromium"), reason="chromium is not on PATH")
def test_in_a_browser_every_chart_loads_the_trials_sort_and_nothing_scrolls_sideways(crowded, tmp_path):
    frames = "".join(f'<iframe width="{width}" srcdoc="{escape(crowded[1].source)}"></iframe>' for width in (390, 1280))
    measure = """onload = () => document.body.textContent = [...document.querySelectorAll("iframe")].map(frame => {
        const {documentElement: root, images} = frame.contentDocument;
        root.querySelectorAll("details").forEach(each => each.open = true);
        const heading = root.querySelectorAll("#trials button")[1];
        const tops = [1, 2].map(() => (heading.click(), root.querySelector("#trials td:nth-child(2)").textContent));
        const charts = [...images].filter(image => image.naturalWidth).length;
        return `${root.scrollWidth - root.clientWidth} over, ${charts} charts, ${tops.join(" then ")}`;
    }).join("; ")"""
    (tmp_path / "frames.html").write_text(f'<meta charset="utf-8">{frames}<script>{measure}</script>', encoding="utf-8")
    flags = ["--headless", "--no-first-run", f"--user-data-dir={tmp_path}/profile", "--dump-dom"]
    flags += [f"--disable-{name}" for name in ("gpu", "quic", "background-networking", "component-update", "sync")]
    flags += ["--no-sandbox"] * (hasattr(os, "geteuid") and os.geteuid() == 0)  # it will not start as root otherwise
    command = ["chromium", *flags, (tmp_path / "frames.html").as_uri()]
    shown = subprocess.run(command, capture_output=True, text=True, timeout=60, check=True).stdout
    expected = "0 over, 6 charts, 0.5303 then 0.6919"  # the least and the greatest of the trials' values
    assert f"{expected}; {expected}" in re.findall("<body>(.*)</body>", shown, re.DOTALL)
