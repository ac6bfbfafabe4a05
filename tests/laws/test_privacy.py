"""What is private stays so: a model's folder holds no rater, text or absolute path, and the cache is its owner's."""

import json
import os
import random
import shutil
import stat
from pathlib import Path

import pytest
import tiny

import ordray
from ordray import storage
from ordray.cache_layout import make_private
from ordray.models.files.links import follow, link_to

RATERS = ["SECRET-ann", "SECRET-bob", "SECRET-cy", "SECRET-judge"]
QUICK = {"train.max_steps": 2, "train.evaluations": 0, "train.lr": 0.005}


def votes():
    rng = random.Random(0)
    return [
        {
            "prompt": f"SECRET {row['prompt']}",
            "response_a": row["response_a"],
            "response_b": row["response_b"],
            "rater": rater,
            "vote": "A" if rng.random() < row["label"] else "B",
        }
        for row in tiny.rows(20)
        for rater in RATERS
    ]


@pytest.fixture
def private(tmp_path):
    """Settings that name raters, and data in a file that only its owner can read."""
    path = tiny.write(tmp_path / "SECRET.jsonl", votes())
    os.chmod(path, 0o600)
    return {
        "data.sources": {"SECRET-vendor": {"path": path, "weight": 2}},
        "data.model_raters": ["SECRET-judge"],
        "labels.exclude_raters": ["SECRET-vendor/SECRET-cy"],
        "cache": tmp_path / "cache",
        "output": tmp_path / "run",
    }


def base_with_old_paths(original, folder):
    """Earlier releases of transformers stored where they had loaded a model from."""
    shutil.copytree(original, folder)
    inherited = {"config.json": "_name_or_path", "tokenizer_config.json": "special_tokens_map_file"}
    for name, key in inherited.items():
        (folder / name).write_text(json.dumps(json.loads((folder / name).read_text()) | {key: "/home/SECRET/model"}))
    return str(folder)


def require_nothing_private(model, tmp_path):
    files = [path for path in model.rglob("*") if path.is_file()]
    assert model / "README.md" in files
    for path in files:
        for private_text in (b"SECRET", os.fsencode(tmp_path.parent)):
            assert private_text not in path.read_bytes(), path


def readable_by_others(cache):
    return [path for path in cache.rglob("*") if path.is_file() and path.stat().st_size and path.stat().st_mode & 0o077]


@pytest.mark.parametrize(
    ("family", "settings"),
    [
        ("llama", {"loss.name": "raykar"}),
        ("wide", {"model.tuning": "lora", "model.layers": 2}),
        ("wide", {"model.kind": "dpo", "model.tuning": "lora", "model.layers": 2}),
        ("bert", {"model.tuning": "head"}),
    ],
)
def test_a_models_folder_holds_nothing_private(private, tiny_model, tmp_path, family, settings):
    base = base_with_old_paths(tiny_model(family), tmp_path / "base")
    ordray.train(private | QUICK | settings | {"model.name": base})
    require_nothing_private(tmp_path / "run/model", tmp_path)
    assert "train.lr: 0.005" in (tmp_path / "run/model/README.md").read_text()
    assert readable_by_others(tmp_path / "cache") == []


def test_nor_does_a_second_round_that_an_oracle_labels(private, tiny_model, tmp_path):
    first = tmp_path / "first"
    ordray.train(private | QUICK | {"model.name": tiny_model("llama"), "model.tuning": "lora", "output": first})
    oracle = shutil.copytree(tiny_model("gpt2", True), tmp_path / "SECRET-oracle")
    again = {"model.name": str(first), "model.tuning": "lora", "oracle.model": str(oracle), "labels.exclude_raters": []}
    ordray.train(private | QUICK | again)
    require_nothing_private(tmp_path / "run/model", tmp_path)


@pytest.mark.cluster
def test_nor_does_a_sweeps_model_which_still_finds_its_reference(private, tiny_model, tmp_path):
    base = base_with_old_paths(tiny_model("llama"), tmp_path / "base")
    search = {
        "sweep.seeds": 1,
        "sweep.space": {"labels.exclude_raters": [["SECRET-vendor/SECRET-ann"], ["SECRET-vendor/SECRET-bob"]]},
    }
    ordray.sweep(private | QUICK | search | {"model.name": base, "model.kind": "dpo", "model.tuning": "lora"})
    model = tmp_path / "run/model"
    require_nothing_private(model, tmp_path)
    assert json.loads((model / "ordray.json").read_text())["reference"] == "../../base"
    assert json.loads((model / "adapter/adapter_config.json").read_text())["base_model_name_or_path"] == "../../../base"
    assert any(ordray.load_reward_model(model).score(["a cat"], ["good"]))


def test_a_link_never_spells_out_an_absolute_path():
    assert link_to("/home/ann/models/base", "/home/ann/runs/first/model") == "../../../models/base"
    assert link_to("/home/ann/models/base", "/scratch/first/model") == "../base"
    assert link_to("/home/ann/models/base", "s3://bucket/first/model") == "../base"
    assert link_to("/home/ann/first/model", "/scratch/second/model") == "../reference"
    assert link_to("owner/model", "/scratch/first/model") == "owner/model"


def test_a_link_leads_back_to_its_model_also_through_symbolic_links(tmp_path):
    rng = random.Random(0)
    folders = [tmp_path.joinpath(*rng.choices("abc", k=rng.randint(1, 4))) for _ in range(12)]
    for folder in folders:
        folder.mkdir(parents=True, exist_ok=True)
    (tmp_path / "shortcut").symlink_to(max(folders, key=lambda folder: len(folder.parts)))
    folders.append(tmp_path / "shortcut")
    for model in folders:
        for base in folders:
            assert Path(follow(link_to(str(base), str(model)), "hash", str(model))) == base.resolve()


def test_every_command_keeps_its_cache_private(tiny_model, tmp_path):
    scorer = tiny_model("llama", True)
    commands = {
        "inspect": ordray.inspect,
        "audit": ordray.audit,
        "score": ordray.score,
        "label": ordray.label,
        "evaluate": ordray.evaluate,
        "check": lambda config, data: ordray.check(scorer, config, data=data),
    }
    for name, command in commands.items():
        cache = tmp_path / f"{name}-cache"
        command({"model.name": scorer, "oracle.model": scorer, "cache": cache, "output": tmp_path / name}, data=votes())
        assert any(cache.rglob("*.parquet")) and readable_by_others(cache) == [], name


def open_cache(folder):
    """As earlier releases left one."""
    texts = folder / "texts" / f"{'0' * 24}.parquet"
    storage.write_bytes(str(texts), b"SECRET")
    texts.chmod(0o644)
    folder.chmod(0o755)
    return texts


def mode(path):
    return stat.S_IMODE(path.stat().st_mode)


def test_a_cache_that_exists_already_is_closed(tmp_path):
    texts = open_cache(tmp_path / "cache")
    ordray.audit({"cache": tmp_path / "cache", "output": tmp_path / "audit"}, data=votes())
    assert (mode(tmp_path / "cache"), mode(texts)) == (0o700, 0o600)


def test_in_a_folder_with_other_things_only_ordrays_entries_are_closed(tmp_path):
    texts = open_cache(tmp_path)
    own_model = tmp_path / "models/mine/config.json"
    storage.write_bytes(str(own_model), b"{}")
    own_model.chmod(0o644)
    make_private(str(tmp_path))
    assert (mode(tmp_path), mode(own_model), mode(texts)) == (0o755, 0o644, 0o600)


def test_another_users_cache_is_refused(tmp_path, monkeypatch):
    def not_permitted(path, mode):
        raise PermissionError(1, "Operation not permitted")

    open_cache(tmp_path)
    monkeypatch.setattr(Path, "chmod", not_permitted)
    monkeypatch.setattr(os, "geteuid", lambda: tmp_path.stat().st_uid + 1)
    with pytest.raises(ordray.UserError, match=r"It may be another user's\. Set cache to a folder of your own"):
        make_private(str(tmp_path))


@pytest.mark.parametrize("key", ["sweep.arms", "sweep.space"])
def test_a_swept_value_may_hold_no_secret(key):
    url = "https://ann:SECRET@tracker.example"
    swept = {"sweep.arms": {"tracked": {"train.mlflow": url}}, "sweep.space": {"train.mlflow": [url, None]}}[key]
    with pytest.raises(ordray.UserError, match="has a secret in a URL") as error:
        ordray.load_config({key: swept})
    assert "SECRET" not in str(error.value)
