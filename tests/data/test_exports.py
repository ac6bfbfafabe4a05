"""What tools and public data sets write. The text is made up: a wren is the best bird, and a cod the best fish."""

import json
from collections import Counter
from pathlib import Path

import pytest

from ordray.errors import UserError

CASES = Path(__file__).with_name("cases")
EXPORTS = CASES / "exports"
BEST = {"bird": "A wren.", "fish": "A cod."}
SIDES = {"prompt": "Name a bird.", "response_a": "A wren.", "response_b": "A cod."}


@pytest.mark.parametrize(
    ("name", "settings", "layout"),
    [
        *((path.name, {}, "mturk") for path in sorted(EXPORTS.glob("mturk*"))),
        *(
            (path.name, {}, "label-studio")
            for path in sorted(EXPORTS.glob("labelstudio_*[rse].*"))
            if "buckets" not in path.name
        ),
        (
            "labelstudio_ranker_buckets.json",
            {"label_map": {"relevant_results": 1, "biased_results": 0}},
            "label-studio",
        ),
        ("argilla_v2_server_hub_export.jsonl", {}, "argilla"),
        *(("argilla_v1_datasets.jsonl", {"question": question}, "argilla") for question in ("ranking", "ratings")),
        ("argilla_v2_to_datasets.jsonl", {"question": "ratings"}, "argilla"),
        ("argilla_v2_to_json.json", {"question": "ratings"}, "argilla"),
        ("azure_dpo.jsonl", {}, "trl"),
        ("swift_dpo_rejected_list.jsonl", {}, "ms-swift"),
        ("llamafactory_alpaca.json", {}, "trl"),
        ("nemo_aligner_dpo_extra_id.jsonl", {}, "trl"),
        *((f"{name}.jsonl", {}, "ranking") for name in ("nectar", "ultrafeedback", "distilabel")),
        ("trl_kto.jsonl", {}, "response-rows"),
        ("shp.json", {}, "shp"),
    ],
)
def test_the_best_response_wins_every_decisive_vote_that_it_is_in(read_path, name, settings, layout):
    found = read_path(EXPORTS / name, **settings)
    votes, outcomes = found.pairs.votes or found.pairs.given, Counter()
    for pair, value in zip(votes.pair, votes.value, strict=True):
        prompt, a, b = found.texts[pair]
        best = BEST["fish" if "fish." in prompt else "bird"]
        if value != 0.5 and (a.endswith(best) or b.endswith(best)):
            outcomes[(a if value else b).endswith(best)] += 1
    assert (found.pairs.layout, list(outcomes), found.pairs.reading["warnings"]) == (layout, [True], [])
    assert not found.pairs.reading["zero_one"] and not (found.pairs.given_margin == found.pairs.given_margin).any()


@pytest.mark.parametrize("case", [str, str.upper, str.lower])
def test_mturk_s_json_answers(read_file, case):
    header, rows = (CASES / "mturk-json-answer.csv").read_text().split("\n", 1)
    assert read_file(f"{case(header)}\n{rows}").votes == [(0, "w1", 1), (0, "w2", 0)]


def test_mturk_s_questions_are_not_mixed(read_file):
    row = {"WorkerId": "w1", "Answer.shorter": "A", "Answer.overall": "B", "Answer.comment": "Fine."}
    rows = [row | {f"Input.{name}": text for name, text in SIDES.items()}]
    with pytest.raises(UserError, match=r"several questions \(shorter, overall\)"):
        read_file(rows)
    assert read_file(rows, question="overall").votes == [(0, "w1", 0)]


def test_argilla_s_ties_are_ties_and_its_discards_no_votes(read_path):
    votes = read_path(EXPORTS / "argilla_v1_datasets.jsonl", question="ranking").votes
    assert [(pair, rater[-1], value) for pair, rater, value in votes if pair == 2] == [(2, "1", 0), (2, "2", 0.5)]


def test_argilla_s_rankings_that_lost_their_ranks_are_refused(read_file):
    def record(order):
        return SIDES | {
            "rank.responses": [order],
            "rank.responses.users": ["u"],
            "rank.responses.status": ["submitted"],
        }

    rows = [record(["response_a", "response_b"])] * 5
    with pytest.raises(UserError, match="loses the ranks"):
        read_file(rows)
    found = read_file([*rows, record(["response_b", "response_a"])])
    assert [value for *_, value in found.votes] == [1] * 5 + [0] and found.pairs.is_ranking


def test_buckets_have_no_order_until_they_are_given_one(read_path):
    with pytest.raises(UserError, match=r"buckets such as relevant_results.*data\.label_map"):
        read_path(EXPORTS / "labelstudio_ranker_buckets.json")


def test_annotations_are_not_passed_over_for_a_task_s_own_chosen(read_file):
    annotation = {"completed_by": 1, "result": [{"from_name": "best", "value": {"selected": "right"}}]}
    rows = [
        {
            "data": {"prompt": "Name a bird.", "chosen": "A cod.", "rejected": "A wren."},
            "annotations": [annotation],
            "id": 1,
        }
    ]
    with pytest.raises(UserError, match=r"data\.columns\.response_a"):
        read_file(rows)
    assert read_file(rows, columns={"response_a": "chosen", "response_b": "rejected"}).votes == [(0, "1", 0)]


def test_a_vote_on_mt_bench_s_first_turn_is_on_that_turn_alone(read_path):
    found = read_path(EXPORTS / "mt_bench_human.jsonl")
    assert found.texts[0] == ("Name a bird.", "A wren.", "A bat.") and len(found.turns[1][1]) == 3


def test_sides_counted_from_zero_leave_no_label_to_a_guess(read_file):
    row = {"prompt": "Name a bird.", "response_0": "A cod.", "response_1": "A wren."}
    assert read_file([row | {"winner": "response_1"}]).labels == [0]
    with pytest.raises(UserError, match=r"data\.label_map"):
        read_file([row | {"choice": 1}])


@pytest.mark.parametrize(("ends", "labels"), [([1, 7], [1, 0.75, 0]), ([7, 1], [0, 0.25, 1])])
def test_a_range_of_labels_is_read_in_equal_steps(read_file, ends, labels):
    rows = [SIDES | {"id": label, "label": label} for label in (1, 2.5, 7)]
    assert read_file(rows, label_range=ends).labels == labels
    with pytest.raises(UserError, match=r"line 4: the label 9 is outside data\.label_range"):
        read_file([*rows, SIDES | {"label": 9}], label_range=ends)


def test_dotted_names_reach_into_lists_and_json_cells(read_file):
    inner = {"summaries": [{"text": "A wren."}, {"text": "A cod."}], "votes": [{"by": "ann", "for": "B"}]}
    row = {"info.json": json.dumps(inner), "prompt": "Name a bird."}
    paths = {
        "response_a": "summaries.0.text",
        "response_b": "summaries[-1].text",
        "rater": "votes.by",
        "vote": "votes.*.for",
    }
    found = read_file([row], columns={ours: f"info.json.{path}" for ours, path in paths.items()})
    assert (found.texts, found.votes) == ([tuple(SIDES.values())], [(0, "ann", 0)])
    assert found.pairs.reading["unused_columns"] == []


def task(data, **choices):
    result = [{"from_name": name, "value": {"choices": [choice]}} for name, choice in choices.items()]
    return {"id": json.dumps(data), "data": SIDES | data, "annotations": [{"completed_by": 1, "result": result}]}


@pytest.mark.parametrize(
    ("row", "advice"),
    [
        (task({}, winner="2", margin="Much better"), r"several questions \(winner, margin\)"),
        (task({"label": "A"}, best="Bottom one"), r"data\.label_map"),
        (SIDES | {"context": "Birds.", "overall_preference": 2}, r"data\.label_map"),
        (SIDES | {"preference_strength": 3}, r"data\.label_map"),
    ],
)
def test_a_label_that_the_file_does_not_explain_is_asked_for(read_file, row, advice):
    with pytest.raises(UserError, match=advice):
        read_file([row])


def test_side_questions_neither_vote_nor_go_unmentioned(read_file):
    assert read_file([task({}, pick="B", safe="Yes", comment="same")]).votes == [(0, "1", 0)]
    found = read_file([task({"label": "A"}, topic="birds")])
    assert found.labels == [1] and "The answers to topic are not read" in found.pairs.reading["warnings"][0]


def test_answers_that_begin_late_replace_the_tasks_labels(read_file):
    rows = [task({"label": "A", "prompt": str(index)}) for index in range(300)] + [task({"label": "A"}, best="B")]
    assert read_file(rows).votes == [(300, "1", 0)]
