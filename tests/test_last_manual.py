"""What the last release's manual tells users to type still works, after the changelog's upgrade steps."""

import contextlib
import os
import re
import shlex
import shutil
import subprocess
from pathlib import Path
from typing import NamedTuple

import pandas as pd
import pytest
import requests
import tiny
from processes import Command, environment

import ordray
from ordray import cli

PROJECT = Path(__file__).parents[1]

UPGRADE_STEPS = {
    "ordray sweep answers_tulu ": "ordray sweep benchmarks/studies/answers_tulu.yaml ",
}
"""For each step of CHANGELOG.md that bears on an example: the old text, and the new."""

UNCHANGED_PAGES = ["docs/loop.md", "docs/recipes.md"]
"""test_loop_page.py and test_recipes_page.py run today's versions of these, and so the old ones too."""

SLOW_PAGES = [
    "README.md",
    "docs/config.md",
    "docs/labels.md",
    "docs/python.md",
    "docs/results.md",
    "docs/serving.md",
    "docs/sweeps.md",
]

TINY_MODELS = {
    "HuggingFaceTB/SmolLM2-135M-Instruct": {"family": "llama"},
    "distilbert/distilgpt2": {"family": "gpt2"},
    "sentence-transformers/all-MiniLM-L6-v2": {"family": "bert"},
    "cross-encoder/ms-marco-MiniLM-L6-v2": {"family": "bert", "scorer": True},
}


class Block(NamedTuple):
    language: str
    file: str
    """The name under which the manual says to save it, if any."""
    text: str


def blocks_in(page):
    return [Block(*found) for found in re.findall(r"```(\w+) ?(\S*)\n(.*?)```", page, re.S)]


def upgraded_pages():
    manual = Path(__file__).with_name("last_manual.md").read_text()
    for old, new in UPGRADE_STEPS.items():
        assert old in manual, f"no example has {old!r}"
        manual = manual.replace(old, new)
    sections = [section.partition("\n") for section in manual.split("\n## ")[1:]]
    return {name: blocks_in(text) for name, _, text in sections}


PAGES = upgraded_pages()


def lines(block):
    return block.text.replace("\\\n", "").splitlines()


def ordray_arguments(line):
    """The arguments that ordray gets from a line, itself or through Ray or Slurm. Empty if it runs something else."""
    line = re.sub(r"^ray exec \S+ '(.*)'$", r"\1", line)
    line = re.sub(r"^sbatch .* jobs/slurm\.sbatch ", "ordray ", line)
    line = re.sub(r"^ray job submit -- jobs/(\w+)\.py ", r"ordray \1 ", line)
    if not line.startswith("ordray "):
        return []
    return shlex.split(line, comments=True)[1:]


def parse_and_load(arguments):
    options, rest = cli._parser().parse_known_args(arguments)
    assert [word for word in rest if word.startswith("-")] == []
    parsed = cli.COMMANDS[options.command].arguments(options.settings + rest)
    if options.command not in ("cache", "compare", "report"):  # which take no config
        *_, config, overrides = parsed
        ordray.load_config(config, overrides)


@pytest.fixture
def clone(tmp_path, monkeypatch):
    """The working folder, with copies of the project's files that the manual names."""
    for name in ("benchmarks", "jobs", "scripts"):
        shutil.copytree(PROJECT / name, tmp_path / name)
    for name in ("cluster.yaml", "Makefile"):
        shutil.copy(PROJECT / name, tmp_path)
    (tmp_path / "docs/tables").mkdir(parents=True)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))


@pytest.fixture
def users_files(clone, tiny_model, monkeypatch):
    """The data and models that the manual names. A folder with a hub's name stands in for what the hub has."""
    for name, kind in TINY_MODELS.items():
        shutil.copytree(tiny_model(**kind), name)

    rows = tiny.rows(40)
    tiny.write(Path("pairs.jsonl"), rows)
    pairs = pd.DataFrame(rows)
    pairs.to_csv("pairs.csv", index=False)
    samples = [{"prompt": row["prompt"], "responses": [row["response_a"], row["response_b"]]} for row in rows[::3]]
    tiny.write(Path("samples.jsonl"), samples)

    votes = pd.concat(pairs.assign(rater=rater) for rater in ("ann", "bob", "eve")).rename(columns={"label": "vote"})
    votes.to_csv("votes.csv", index=False)
    for name in ("tulu-eval", "webis-rag"):
        Path("data", name).mkdir(parents=True)
        shutil.copy("votes.csv", f"data/{name}")

    batch = votes.assign(vote=votes.vote.gt(0.5).map({True: "Text 1 is better", False: "Text 2 is better"}))
    batch.columns = ["Input.Prefix", "Input.First", "Input.Second", "Answer.utterance", "WorkerId"]
    batch.to_csv("batch.csv", index=False)

    bench = pd.DataFrame(tiny.rows(20, seed=1)).query("label > 0.5").drop(columns="label")
    bench.columns = ["prompt", "chosen", "rejected"]
    Path("allenai/reward-bench").mkdir(parents=True)
    bench.assign(subset="llmbar-natural").to_parquet("allenai/reward-bench/pairs.parquet", index=False)

    Path(".curlrc").write_text("fail\n")  # or curl exits with 0 when its request is refused
    monkeypatch.setenv("CURL_HOME", os.getcwd())


@pytest.mark.parametrize("page", PAGES)
def test_every_example_parses_and_names_what_exists(page, clone):
    for block in PAGES[page]:
        if block.language == "yaml":
            file = Path(block.file or "example.yaml")
            file.write_text(block.text)
            ordray.load_config(file)
        elif block.language == "python":
            assert set(re.findall(r"\bordray\.(\w+)", block.text)) <= set(ordray.__all__)
        else:
            for script in re.findall(r"\b(?:benchmarks|jobs|scripts)/\S+", block.text):
                assert Path(script).is_file()
            for target in re.findall(r"\bmake ([\w-]+)", block.text):
                assert f"\n{target}:" in Path("Makefile").read_text()
            for arguments in filter(None, map(ordray_arguments, lines(block))):
                parse_and_load(arguments)


@pytest.mark.parametrize("page", UNCHANGED_PAGES)
def test_a_page_that_another_test_runs_still_has_its_old_examples(page):
    todays = [block.text for block in blocks_in((PROJECT / page).read_text())]
    assert [block.text for block in PAGES[page] if block.text not in todays] == [], "take it out of UNCHANGED_PAGES"


def is_serving():
    with contextlib.suppress(requests.ConnectionError):
        return requests.get("http://127.0.0.1:8000/health").ok


def run_line(line, servers):
    """ordray runs in this process, to save its imports. A server runs in its own, until `servers` is closed."""
    arguments = ordray_arguments(line)
    if not arguments:
        subprocess.run(["bash", "-c", line], env=environment(), check=True)
    elif arguments[0] == "serve":
        server = servers.enter_context(Command(["ordray", *arguments], Path.cwd()))
        server.until(is_serving, "the server's start")
    else:
        assert cli.main(arguments) == 0, line


def pages_to_run():
    slow = [pytest.mark.slow, pytest.mark.xdist_group("test_recipes_page")]  # which serves on the same port
    for page, blocks in PAGES.items():
        if page not in UNCHANGED_PAGES and any(block.language != "sh" for block in blocks):
            yield pytest.param(page, marks=slow if page in SLOW_PAGES else [])


@pytest.mark.parametrize("page", list(pages_to_run()))
def test_a_pages_examples_run_in_order(page, users_files):
    variables = {}
    with contextlib.ExitStack() as servers:
        for block in PAGES[page]:
            if block.file:
                Path(block.file).write_text(block.text)
            elif block.language == "python":
                exec(block.text, variables)
            elif block.language == "bash":
                for line in lines(block):
                    run_line(line, servers)
