"""Config files as people type and save them."""

import contextlib

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from ordray.config import load_config, yaml_text
from ordray.errors import UserError

CLEAN = "output: runs/café\ndata:\n  columns:\n    id: null\n    label: no\n  max_pairs: 007\n"
TREE = {"output": "runs/café", "data": {"columns": {"id": None, "label": "no"}, "max_pairs": "007"}}
FORMS = {
    "utf-8": CLEAN.encode(),
    "bom": CLEAN.encode("utf-8-sig"),
    "utf-16": CLEAN.encode("utf-16"),
    "utf-16 unmarked": CLEAN.encode("utf-16-le"),
    "windows": CLEAN.replace("\n", "\r\n").encode("cp1252"),
    "tabs throughout": CLEAN.replace("  ", "\t"),
    "tabs after words": CLEAN.replace(": ", ":\t").replace("\n", "\t# why\n\t\n"),
    "hard spaces": CLEAN.replace(" ", "\xa0"),
    "document marks": f"---\n{CLEAN}---\n",
    "code fence": f"```yaml\n{CLEAN}```\n",
    "json": '{\n\t"output": "runs/café",\n\t"data": {"columns": {"id": null, "label": "no"}, "max_pairs": "007"}\n}',
}


@pytest.mark.parametrize("form", FORMS)
def test_a_form_gives_the_clean_tree_with_scalars_as_text(form):
    assert yaml_text.parse(FORMS[form], "run.yaml") == TREE


def test_types_come_from_the_config(tmp_path):
    (tmp_path / "run.yaml").write_bytes(f"{CLEAN}  test: 1e-1\n  label_map: {{yes: 1, 02: 0}}".encode("utf-16"))
    data = load_config(tmp_path / "run.yaml").data
    assert (data.max_pairs, data.test, data.label_map) == (7, 0.1, {"yes": 1, "02": 0})


def test_a_mapping_s_own_keys_beat_merged_ones_and_earlier_merges_beat_later():
    tree = yaml_text.parse("a: &a {x: 1, y: 1}\nb: &b {y: 2, z: 2}\nc:\n  x: 3\n  <<: [*a, *b]\n", "run.yaml")
    assert tree["c"] == {"x": "3", "y": "1", "z": "2"}


LAUGHS = "k0: &k0 [x]\n" + "".join(f"k{n + 1}: &k{n + 1} [{f'*k{n}, ' * 9}]\n" for n in range(12))
FAULTS = {
    "repeated key": ("seed: 1\ndata: {}\nseed: 2\n", "line 3: seed is set twice"),
    "two documents": ("seed: 1\n---\nseed: 2\n", "line 3: a second document"),
    "tabs and spaces": ("data:\n  path: a\n\tvotes: b\n", "line 3: .* tabs and some with spaces"),
    "indentation": ("data:\n    path: a\n  votes: b\n", "line 3: it is not valid YAML"),
    "backslashes": ('seed: 1\noutput: "C:\\Users\\me"\n', "line 2: .*single quotes"),
    "open quote": ("output: 'runs\nseed: 1\n", "from line 1"),
    "unknown alias": ("seed: 1\ndata: *base\n", "line 2: .*undefined alias"),
    "merged text": ("data:\n  <<: base\n", "line 2: << needs keys"),
    "list as key": ("seed: 1\n[a]: b\n", "line 2: a key must be plain text"),
    "tag": ("seed: 1\ndata: !include other.yaml\n", "line 2: the tag !include"),
    "control character": ("seed: 1\noutput: \x07\n", "line 2: .*control character"),
    "nesting": ("[" * 5000, "nested over 50 deep"),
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
