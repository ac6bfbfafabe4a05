import csv
import re
import runpy
from pathlib import Path

import pytest

from ordray import load_config, sweep
from ordray.config.loading import shipped_names

PROJECT = Path(__file__).parents[1]
PAGES = [PROJECT / "README.md", *sorted(PROJECT.glob("docs/*.md"))]
RACES = sorted(PROJECT.glob("benchmarks/studies/race_*.yaml"))
STUDIES = sorted(set(PROJECT.glob("benchmarks/studies/*.yaml")) - set(RACES))


def test_the_config_reference_is_current():
    page = runpy.run_path(str(PROJECT / "scripts/config_reference.py"))["page"]()
    assert (PROJECT / "docs/config.md").read_text() == page, "run: python scripts/config_reference.py > docs/config.md"


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere_and_yaml_examples_are_valid_configs(page, tmp_path):
    text = page.read_text()
    assert [link for link in re.findall(r"\]\((?!http)([^)#]+)", text) if not (page.parent / link).exists()] == []
    for file, anchor in re.findall(r"\]\((?!http)([^)#]*)#([^)]+)\)", text):
        headings = re.findall(r"^#+ (.*)", (page.parent / file if file else page).read_text(), re.M)
        assert anchor in [re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings], file
    for example in re.findall(r"```yaml\n(.*?)```", text, re.S):
        (tmp_path / "example.yaml").write_text(example)
        load_config(tmp_path / "example.yaml")


def test_the_shipped_sweeps_are_those_that_the_manual_lists_and_each_loads():
    section = (PROJECT / "docs/sweeps.md").read_text().partition("## Shipped sweeps")[2]
    first_column = " ".join(re.findall(r"^\| (.*?) \|", section, re.M))
    listed = re.findall(r"`(\w+)`", first_column)
    assert sorted(listed) == shipped_names()
    for name in listed:
        load_config(name)


def test_every_table_of_results_has_its_study():
    tables = {path.stem for path in PROJECT.glob("docs/tables/*.csv")}
    assert tables - {"false_verdicts", "race", "table1_small"} == {study.stem for study in STUDIES}


@pytest.mark.parametrize("study", RACES, ids=lambda study: study.stem)
def test_a_grid_for_the_race_has_thirty_settings_and_eight_seeds(study):
    assert sweep(study, {"data.path": "example"}, dry_run=True)["size"] == 30 * 8


@pytest.mark.parametrize("study", STUDIES, ids=lambda study: study.stem)
def test_a_study_plans_the_arms_of_its_table_and_the_manual_reports_it(study):
    paths = [f"data.sources.{name}.path" for name in load_config(study).data.sources] or ["data.path"]
    plan = sweep(study, dict.fromkeys(paths, "example"), dry_run=True)
    arms = list(dict.fromkeys(trial["arm"] for trial in plan["trials"]))
    with (PROJECT / f"docs/tables/{study.stem}.csv").open(encoding="utf-8") as table:
        first, *others = csv.DictReader(table)
    assert arms == [first["arm"], *(row["arm"] for row in others if row["row"] == "difference")]
    assert f"`{study.stem}`" in (PROJECT / "docs/results.md").read_text()
