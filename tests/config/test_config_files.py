"""Config files as people type and save them."""

import contextlib

import pytest
import yaml
from hypothesis import given, settings
from hypothesis import strategies as st

from ordray.config import load_config, yaml_text
from ordray.config.identity import differences, same_value
from ordray.errors import UserError

CLEAN = "output: runs/café\ndata:\n  columns:\n    id: null\n    label: no\n  max_pairs: 007\n"
TREE = {"output": "runs/café", "data": {"columns": {"id": None, "label": "no"}, "max_pairs": "007"}}
FORMS = {
    "utf-8": CLEAN.encode(),
    "bom": CLEAN.encode("utf-8-sig"),
    "utf-16": CLEAN.encode("utf-16"),
    "windows": CLEAN.replace("\n", "\r\n").encode(),
    "comments": CLEAN.replace("\n", "  # хорошо\xa0\t\n\n").encode(),
    "document mark": f"---\n{CLEAN}",
    "json": '{\n "output": "runs/café",\n "data": {"columns": {"id": null, "label": "no"}, "max_pairs": "007"}\n}',
}


@pytest.mark.parametrize("form", FORMS)
def test_a_form_gives_the_clean_tree_with_scalars_as_text(form):
    assert yaml_text.parse(FORMS[form], "run.yaml") == TREE


def test_tabs_and_no_break_spaces_stay_within_a_text():
    text = "a: '\xa0b\tc'\nd: 10\xa0km\ne: |\n  \xa0f:\xa0\tg\n"
    assert yaml_text.parse(text, "run.yaml") == {"a": "\xa0b\tc", "d": "10\xa0km", "e": "\xa0f:\xa0\tg\n"}


def test_a_secret_on_a_broken_line_is_not_shown():
    with pytest.raises(UserError, match=r"line 2: .*https://host/a\?token=REDACTED") as error:
        yaml_text.parse("seed: 1\npath: https://host/a?token=hunter2 b: c\n", "run.yaml")
    assert "hunter2" not in str(error.value)


def test_types_come_from_the_config(tmp_path):
    (tmp_path / "run.yaml").write_bytes(f"{CLEAN}  test: 1e-1\n  label_map: {{yes: 1, 02: 0}}".encode("utf-16"))
    data = load_config(tmp_path / "run.yaml").data
    assert (data.max_pairs, data.test, data.label_map) == (7, 0.1, {"yes": 1, "02": 0})


def test_a_mapping_s_own_keys_beat_merged_ones_and_earlier_merges_beat_later():
    tree = yaml_text.parse("a: &a {x: 1, y: 1}\nb: &b {y: 2, z: 2}\nc:\n  x: 3\n  <<: [*a, *b]\n", "run.yaml")
    assert tree["c"] == {"x": "3", "y": "1", "z": "2"}
    assert list(tree["c"]) == ["x", "y", "z"]


LOOKALIKES = ["no", "true", "1e3", "1e-3", "0.1", "007", "1_0", "1:30", "null", "~", "", "<<", "=", "2024-01-02", "é"]
WORDS = st.sampled_from(LOOKALIKES) | st.text() | st.text("a \t\n\xa0\ufeff:#-'\"`", max_size=120)
NUMBERS = st.sampled_from([1e-3, 3e-2, 1e-5, 1e22, 1.0]) | st.floats(1e-12, 1e30)
SCALARS = st.none() | st.booleans() | st.integers() | NUMBERS | WORDS
VALUES = st.recursive(SCALARS, lambda inner: st.lists(inner) | st.dictionaries(WORDS, inner), max_leaves=4)
DIMENSIONS = st.lists(VALUES, min_size=1, max_size=4) | st.just({"loguniform": [1e-5, 3e-2]})
SETTINGS = st.fixed_dictionaries(
    {
        "output": WORDS.filter(bool),
        "data.label_map": st.dictionaries(WORDS, st.none() | st.floats(0, 1), max_size=3),
        "labels.exclude_raters": st.lists(WORDS, max_size=3),
        "labels.resample": st.booleans(),
        "train.lr": NUMBERS | st.just("auto"),
        "sweep.arms": st.dictionaries(WORDS, st.dictionaries(WORDS, VALUES, max_size=2), max_size=2),
        "sweep.space": st.dictionaries(WORDS, DIMENSIONS, max_size=2),
    }
)


@settings(derandomize=True, max_examples=80, deadline=None, database=None)
@given(given_settings=SETTINGS)
def test_a_stored_config_reads_back_as_itself(tmp_path_factory, given_settings):
    config, path = load_config(given_settings), tmp_path_factory.getbasetemp() / "dumped.yaml"
    path.write_text(yaml.safe_dump({"format_version": 1} | config.model_dump(mode="json"), sort_keys=False))
    again = load_config(path)
    assert not differences(again, config) and same_value(again.model_dump(), config.model_dump())


LAUGHS = "k0: &k0 [x]\n" + "".join(f"k{n + 1}: &k{n + 1} [{f'*k{n}, ' * 9}]\n" for n in range(12))
FAULTS = {
    "repeated key": ("seed: 1\ndata: {}\nseed: 2\n", "line 3: seed is set twice"),
    "two documents": ("seed: 1\n---\nseed: 2\n", "line 2: .*found another document"),
    "tab": ("data:\n  path: a\n\tvotes: b\n", r"line 3: .* at '\\tvotes: b'. Use spaces, not tabs"),
    "code fence": (f"```yaml\n{CLEAN}```\n", "line 1: .* at '```yaml'"),
    "no-break indentation": ("data:\n\xa0\xa0path: a\n", "line 2: .* has a no-break space"),
    "no-break space in the last line": ("data:\n  path:\xa0a\n", "line 2: .* has a no-break space"),
    "no-break space in the first line": ("seed:\xa01\noutput: a\n", "Replace its no-break spaces"),
    "windows-1252": ("seed: 1\noutput: café\n".encode("cp1252"), "line 2: .*Save it as UTF-8"),
    "utf-16 with no mark": ("seed: 1\n".encode("utf-16-le"), "line 1: .*plain text in UTF-8"),
    "indentation": ("data:\n    path: a\n  votes: b\n", "line 3: it is not valid YAML"),
    "backslashes": ('seed: 1\noutput: "C:\\Users\\me"\n', "line 2: .*single quotes"),
    "open quote": ("output: 'runs\nseed: 1\n", "began on line 1"),
    "unknown alias": ("seed: 1\ndata: *base\n", "line 2: .*undefined alias"),
    "merged text": ("data:\n  <<: base\n", "line 2: << needs keys"),
    "list as key": ("seed: 1\n[a]: b\n", "line 2: a key must be plain text"),
    "tag": ("seed: 1\ndata: !include other.yaml\n", "line 2: the tag !include"),
    "control character": ("seed: 1\noutput: \x07\n", "line 2: .*control character"),
    "nesting": ("[" * 500_000, "nested over 50 deep"),
    "alias of itself": ("a: &a [*a]\n", "limit of 50 levels"),
    "alias expansion": (LAUGHS, "limit of 100,000 values"),
    "size": ("#" * (2 << 20), "over 1 MiB"),
}


@pytest.mark.parametrize("fault", FAULTS)
def test_a_fault_is_named_with_its_place(fault):
    text, message = FAULTS[fault]
    with pytest.raises(UserError, match=f"^run.yaml.*{message}"):
        yaml_text.parse(text, "run.yaml")


@settings(derandomize=True, max_examples=300, deadline=None, database=None)
@given(st.text("ab:-?,[]{}&*!|>'\"#<%\\U09 \t\n", max_size=30) | st.binary(max_size=30))
def test_anything_gives_a_tree_or_a_message(text):
    with contextlib.suppress(UserError):
        yaml_text.parse(text, "run.yaml")


def test_null_unsets_the_extra_sets_or_one_of_them():
    config = load_config({"evaluate.sets": {"first": "a.csv", "second": "b.csv"}})
    assert load_config(config, ["evaluate.sets=null"]).evaluate.sets == {}
    assert list(load_config(config, ["evaluate.sets.first=null"]).evaluate.sets) == ["second"]
