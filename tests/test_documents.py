import json
from dataclasses import dataclass
from pathlib import Path

from ordray.documents import flattened, from_json, to_json
from ordray.evaluation.results import metrics_from_json
from ordray.evaluation.sweep_results import Summary
from ordray.metrics.figure import Figure

LAST_RELEASE = Path(__file__).parent / "stored" / "format-1-ce63cbb"


@dataclass(frozen=True, kw_only=True)
class Sample:
    name: str
    figure: Figure = flattened()
    note: str | None = None
    parts: dict[str, list[Figure]] | None


def test_an_optional_key_is_absent_and_any_other_is_null():
    sample = Sample(name="a", figure=Figure(value=0.5, low=None, high=None), parts=None)
    assert json.dumps(to_json(sample)) == '{"name": "a", "value": 0.5, "low": null, "high": null, "parts": null}'


def test_nested_dataclasses_are_read_and_unknown_keys_ignored():
    document = {"format_version": 1, "name": "a", "value": 1, "parts": {"x": [{"value": 2, "low": 1, "high": 3}]}}
    expected = Sample(
        name="a", figure=Figure(value=1, low=None, high=None), parts={"x": [Figure(value=2, low=1, high=3)]}
    )
    assert from_json(Sample, document) == expected


def test_the_last_releases_results_are_written_again_with_the_same_keys_in_the_same_order():
    readers = {
        "run/metrics.json": metrics_from_json,
        "evaluation/metrics.json": metrics_from_json,
        "sweep/summary.json": lambda document: from_json(Summary, document),
    }
    for name, read in readers.items():
        document = json.loads((LAST_RELEASE / name).read_text())
        del document["format_version"]
        assert json.dumps(to_json(read(document))) == json.dumps(document)
