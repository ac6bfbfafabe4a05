"""No label is guessed or thrown away, by any command."""

import re
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import tiny
from hypothesis import given
from hypothesis import settings as examples
from hypothesis import strategies as st
from scipy.special import expit

import ordray
from ordray.config.data import Data
from ordray.data.reading import read_pairs
from ordray.errors import UserError
from ordray.labels import labelling, origins

CASES = Path(__file__).parents[1] / "data/cases"
HEAD = {"model.tuning": "head", "model.head_penalty": "auto"}
BIRD = {"prompt": "Name a bird.", "response_a": "A wren.", "response_b": "A cod."}


@pytest.fixture
def labelled(tmp_path_factory):
    """Gives the table that `ordray label` writes."""

    def label(settings, **tables):
        output = tmp_path_factory.mktemp("labels")
        ordray.label(settings | {"output": output}, **tables)
        return pd.read_parquet(output / "labels.parquet")

    return label


@pytest.fixture
def run(tiny_model, tmp_path):
    """Runs a command with the models that it needs."""

    def run_command(command, settings):
        scorer = tiny_model("llama", scorer=True)
        models = {"model.name": scorer, "output": tmp_path / command}
        if command == "check":
            return ordray.check(scorer, models | settings)
        if command == "score":
            models["oracle.model"] = scorer
        if command == "judge":
            models["judge.model"] = tiny_model("llama")
        return getattr(ordray, command)(models | settings)

    return run_command


@pytest.mark.parametrize(
    "command", ["inspect", "label", "audit", "train", "sweep", "evaluate", "score", "check", "judge"]
)
@pytest.mark.parametrize(
    ("settings", "key"),
    [
        ({"data.path": CASES / "index-winner.csv"}, "data.label_range"),
        ({"data.path": CASES / "question-plain.csv", "data.question": "safer"}, "data.columns.label"),
    ],
)
def test_every_command_stops_at_a_guess_and_at_an_absent_question(run, command, settings, key):
    with pytest.raises(UserError, match=re.escape(key)):
        run(command, settings)


def test_an_index_is_read_as_the_user_says(labelled):
    for told in ({"data.label_range": [0, 1]}, {"data.label_map": {"0": 1, "1": 0}}):
        assert labelled({"data.path": CASES / "index-winner.csv"} | told).label.tolist() == [1, 0, 1, 1]


@pytest.mark.parametrize(
    ("row", "settings"),
    [
        (BIRD | {"winner": True}, {}),
        (BIRD | {"rater": "ann", "vote": 1.0}, {}),
        (BIRD | {"rater_1": 0, "rater_2": 1}, {}),
        (BIRD | {"label": 0.7, "vote": 1}, {}),
        (BIRD | {"vote": "A", "gold": 0}, {}),
        (BIRD | {"pick": 1}, {"data.columns.label": "pick"}),
        (BIRD | {"winner": 1}, {"data.label_map": {"unsure": None}, "data.bad_rows": "skip"}),
        ({"prompt": "Q", "a": "x", "b": "y", "label": 1}, {}),
        ({"id": 1, "vote": 1, "model_a": "small", "model_b": "large"}, {}),
    ],
)
def test_a_bare_zero_or_one_is_asked_about(labelled, row, settings):
    with pytest.raises(UserError, match=r"only 0 and 1.*data\.label_range"):
        labelled(settings, data=[row])


def test_a_bare_zero_or_one_is_asked_about_in_votes_and_in_an_evaluation_set(labelled, run, settings):
    with pytest.raises(UserError, match=r"data\.label_range"):
        labelled({}, data=[BIRD | {"id": 1}], votes=[{"id": 1, "rater": "ann", "vote": 0}])
    with pytest.raises(UserError, match=r"label_range"):
        run("train", settings | {"evaluate.sets": {"other": str(CASES / "index-winner.csv")}})


def test_ordrays_own_names_and_files_need_no_key(labelled, tmp_path, caplog):
    rows = [BIRD | {"id": 1, "label": 1, "gold": 1}, BIRD | {"id": 2, "prompt": "Name a fish.", "label": 0}]
    ordray.label({"output": tmp_path}, data=rows)
    written = tmp_path / "labels.parquet"
    assert labelled({"data.path": written}).label.tolist() == [1, 0]
    assert labelled({"data.path": written, "data.votes": written}).label.tolist() == [1, 0]
    assert not [record for record in caplog.records if record.levelname == "WARNING"]


def test_a_few_votes_displace_no_other_label(labelled, run):
    data = {"data.path": CASES / "few-votes.csv", "data.votes": CASES / "few-votes.votes.csv"}
    for more in ({}, {"labels.aggregate": "majority"}, {"labels.exclude_raters": ["r1"]}):
        assert labelled(data | more).label.tolist() == [1, 0] * 50
    assert len(labelled(data | {"labels.aggregate": "dawid-skene"})) == 100
    assert len(labelled(data | {"labels.source": "votes"})) == 10
    assert run("inspect", data)["labels"]["judgements"] == 20 + 90
    trained = run("train", data | HEAD | {"evaluate.sets": {}})
    assert (trained["counts"]["used"], trained["against"]) == (100, "given+votes")
    assert run("evaluate", data)["test"]["pairs"] == 100


KINDS = st.fixed_dictionaries(
    {
        "vote": st.sampled_from([None, 0.1, 0.2]),
        "score_a": st.sampled_from([None, 1.0, 2.0]),
        "label": st.sampled_from([None, 0.6, 0.9]),
    }
)


@examples(derandomize=True, max_examples=40, deadline=None, database=None)
@given(kinds=st.lists(KINDS, max_size=8))
def test_each_pair_takes_the_best_kind_of_label_that_it_has(tmp_path_factory, kinds):
    kinds = [*kinds, {"vote": None, "score_a": None, "label": 0.7}]
    rows = [BIRD | {"prompt": f"Q{number}", "score_b": 0} | kind for number, kind in enumerate(kinds)]
    pairs = read_pairs(Data(path=tiny.write(tmp_path_factory.getbasetemp() / "kinds.jsonl", rows)))
    config = ordray.load_config({"oracle.temperature": 1})
    expected = [row["vote"] or (row["score_a"] and expit(row["score_a"])) or row["label"] or np.nan for row in rows]
    shares = labelling.compute_shares(config, pairs, pairs.given_margin, np.ones(len(pairs), bool))
    assert shares.tolist() == pytest.approx(expected, nan_ok=True)
    with_targets = np.concatenate([part.rows for part in origins.target_parts(config, pairs)])
    assert sorted(with_targets) == np.flatnonzero(~np.isnan(expected)).tolist()


def test_a_label_stands_for_people_where_only_a_judge_voted(labelled):
    rows = [BIRD | {"id": number, "label": 0.8} for number in range(3)]
    votes = [{"id": 0, "rater": "ann", "vote": 0.6}, {"id": 1, "rater": "llm", "vote": 0.2}]
    found = labelled({"data.model_raters": ["llm"]}, data=rows, votes=votes)
    assert found.label.tolist() == pytest.approx([0.6, (0.8 + 0.2) / 2, 0.8])


@pytest.mark.parametrize("command", ["label", "train", "sweep", "evaluate"])
def test_scores_do_not_overrule_choices_unasked(run, command):
    with pytest.raises(UserError, match=r"1 of 4 pairs.*labels\.source"):
        run(command, {"data.path": CASES / "scores-against-choice.jsonl"})


def test_the_user_sides_with_the_choices_or_the_scores_and_an_oracle_needs_no_side(labelled, run, tiny_model):
    data = {"data.path": CASES / "scores-against-choice.jsonl"}
    assert labelled(data | {"labels.source": "given"}).label.tolist() == [1] * 4
    by_scores = labelled(data | {"labels.source": "oracle", "oracle.temperature": 1})
    assert by_scores.label.tolist() == pytest.approx(expit([6, 1, 0, -3]))
    assert run("evaluate", data | {"labels.source": "given"})["against"] == "given"
    assert len(labelled(data | {"oracle.model": tiny_model("llama", scorer=True)})) == 4


def test_one_pair_in_a_hundred_may_be_overruled_in_each_file(labelled, tmp_path):
    def scored(name, against, total):
        rows = [{"prompt": f"{name}{n}", "chosen": "x", "rejected": "y", "rejected_score": 0} for n in range(total)]
        rows = [row | {"chosen_score": -1 if number < against else 1} for number, row in enumerate(rows)]
        return tiny.write(tmp_path / f"{name}.jsonl", rows)

    assert len(labelled({"data.path": scored("few", 1, 100)})) == 100
    with pytest.raises(UserError, match=r"In \S+bad\.jsonl.*2 of 100"):
        labelled({"data.path": [scored("good", 0, 900), scored("bad", 2, 100)]})


@pytest.mark.parametrize(
    ("context", "prompt"),
    [
        ("It is winter.", "It is winter.\n\nName a bird."),
        (["It is winter.", "It snows."], "It is winter.\n\nIt snows.\n\nName a bird."),
        ({"locale": "en"}, "Name a bird."),
    ],
)
def test_a_context_comes_before_the_prompt(labelled, context, prompt):
    assert labelled({}, data=[BIRD | {"context": context, "label": 1}]).prompt.tolist() == [prompt]


def test_a_context_tells_prompts_apart_and_is_given_once(labelled):
    found = labelled({"data.path": CASES / "context.csv"})
    assert (found.prompt.nunique(), found.label.tolist()) == (3, [1, 0, 1])
    quoting = BIRD | {"context": "It is winter in the north.", "prompt": "Note: It is winter in the north. Who sings?"}
    assert labelled({}, data=[quoting | {"label": 1}]).prompt.tolist() == [quoting["prompt"]]
    earlier = [{"role": "user", "content": "Hello."}, {"role": "assistant", "content": "Hi."}]
    (turns,) = labelled({}, data=[BIRD | {"context": earlier, "label": 1}]).prompt
    assert [turn["content"] for turn in turns] == ["Hello.", "Hi.", "Name a bird."]


def test_a_passage_or_a_prompt_under_another_name_is_asked_about(labelled):
    rows = [BIRD | {"passage": "The wren sings in winter.", "label": 1}]
    with pytest.raises(UserError, match=r"data\.columns\.context=passage.*data\.columns\.context=null"):
        labelled({}, data=rows)
    assert labelled({"data.columns": {"context": None}}, data=rows).prompt.tolist() == ["Name a bird."]
    rows = [{"ask": f"Please name a {thing}.", "chosen": "This.", "rejected": thing} for thing in ("bird", "fish")]
    with pytest.raises(UserError, match=r"text in ask\. Set data\.columns\.prompt=NAME"):
        labelled({}, data=rows)
    assert labelled({"data.columns": {"prompt": None}}, data=rows).prompt.tolist() == ["", ""]


def test_a_vote_follows_the_order_of_its_own_copy_of_the_responses(labelled):
    as_listed = {"id": 1, "rater": "ann", "response_a": "A wren.", "response_b": "A bats.", "vote": "A"}
    swapped = as_listed | {"rater": "bob", "response_a": "A bats.", "response_b": "A wren.", "vote": "B"}
    rows = [BIRD | {"id": 1, "response_b": "A bats."}]
    assert labelled({}, data=rows, votes=[as_listed, swapped]).label.tolist() == [1]
    with pytest.raises(UserError, match="not those of the pair"):
        labelled({}, data=rows, votes=[as_listed | {"response_b": "A mole, I think."}])


@pytest.mark.parametrize(
    ("key", "value"),
    [
        ("data.question", "safer"),
        ("data.sheet", "Votes"),
        ("data.vote_sheet", "Votes"),
        ("data.rows", "items"),
        ("data.hub_split", "train"),
        ("data.hub_config", "default"),
        ("data.columns", {"subset": "topic"}),
        ("data.vote_columns", {"rater": "worker"}),
        ("data.rater_columns", ["ann"]),
        ("data.model_raters", ["llm"]),
        ("labels.exclude_raters", ["ann"]),
    ],
)
def test_a_key_that_names_something_absent_is_an_error(labelled, key, value):
    with pytest.raises(UserError, match=re.escape(key)):
        labelled({"data.path": CASES / "rejected-list.jsonl", key: value})


def test_a_key_that_sources_inherit_must_name_something_in_one_of_them(labelled):
    plain = {"path": CASES / "question-plain.csv"}
    export = {"path": CASES / "label-studio-two-questions.json"}
    assert len(labelled({"data": {"question": "overall", "sources": {"plain": plain, "export": export}}})) == 5
    with pytest.raises(UserError, match=r"data\.question"):
        labelled({"data": {"question": "overall", "sources": {"plain": plain}}})
    with pytest.raises(UserError, match=r"data\.sources\.plain\.question"):
        labelled({"data": {"sources": {"plain": plain | {"question": "overall"}}}})


def read_table(folder, text, **settings):
    (folder / "table.csv").write_text(text)
    return read_pairs(Data(path=str(folder / "table.csv"), **settings))


@pytest.mark.parametrize(
    ("table", "totals"),
    [
        ("prompt,response_a,response_b,label\nQ,x,y,1\nTotal war?,,,0\nR,,,0.5\n", "Total,,,1"),
        ("prompt,response_a,response_b,label\nTotal,x,,1\nQ,Total,,0\nR,,,0.5\n", "Grand total (n=3):,,,0.5"),
        ("prompt,chosen,rejected\nQ,x,y\nR,x,\nS,,\n", "Summe,,"),
        ("response_a,response_b,label\nx,y,1\nTotal,y,0\nz,,0\n", "Average,,0.33"),
        ("id,rater,vote\n1,ann,1\n2,ann,0\nmean,ann,0\n", "TOTAL,,1"),
    ],
)
def test_a_row_of_totals_is_no_pair_and_empty_responses_to_a_prompt_are(tmp_path, table, totals):
    with pytest.raises(UserError, match=r"line 5: .* row of totals"):
        read_table(tmp_path, table + totals)
    pairs = read_table(tmp_path, table + totals, bad_rows="skip")
    assert (len(pairs), pairs.counts["bad_row"]) == (3, 1)


@pytest.mark.parametrize(
    ("column", "beside"),
    [
        ("problem_statement", {}),
        ("problem_statement", {"system": "Be kind."}),
        ("problem_statement", {"history": [["Hello.", "Hi."]]}),
        ("problem_statement", {"context": "It is winter."}),
        ("problem_statement", {"prompt": ""}),
        ("text", {"prompt": 8}),
        ("user", {}),
    ],
)
def test_nothing_stands_in_for_a_prompt_under_another_name(tmp_path, column, beside):
    rows = [{column: "Please name a bird.", "chosen": "A wren.", "rejected": fish} | beside for fish in ("Cod", "Eel")]
    path = tiny.write(tmp_path / "pairs.jsonl", rows)
    with pytest.raises(UserError, match=rf"text in {column}\. Set data\.columns\.prompt=NAME") as error:
        read_pairs(Data(path=path))
    tables = []
    read_pairs(Data(path=path, columns={"prompt": column}), tables.append)
    assert tables[0]["prompt"].to_pylist()[0][-1]["content"].endswith("Please name a bird.")
    as_it_is = str(error.value).rpartition("=")[2].removesuffix(".")
    assert len(read_pairs(ordray.load_config({"data.path": path}, [f"data.columns.prompt={as_it_is}"]).data)) == 2


def test_one_files_prompts_do_not_excuse_anothers(tmp_path):
    tiny.write(tmp_path / "first.jsonl", [BIRD])
    tiny.write(tmp_path / "second.jsonl", [{"ask": "Please name a fish.", "chosen": "A cod.", "rejected": "A wren."}])
    with pytest.raises(UserError, match=r"second\.jsonl has no prompt"):
        read_pairs(Data(path=str(tmp_path)))


def test_a_judge_supplies_no_targets_beside_peoples_labels(run, tmp_path):
    rows = [row | {"id": number} for number, row in enumerate(tiny.rows(10))]
    rows = rows[:12] + [row | {"label": None} for row in rows[12:]]
    votes = [{"id": row["id"], "rater": "llm", "vote": 0.3} for row in rows]
    data = {
        "path": tiny.write(tmp_path / "pairs.jsonl", rows),
        "votes": tiny.write(tmp_path / "llm.jsonl", votes),
        "model_raters": ["llm"],
    }
    found = run("evaluate", {"data": data, "evaluate.sets": {"same": data}})
    assert (found["against"], found["model_labelled"], found["counts"]["no_label"]) == ("given", False, len(rows) - 12)
    for file in ("predictions.parquet", "set-predictions.parquet"):
        assert pd.read_parquet(tmp_path / "evaluate" / file).target.tolist() == [row["label"] for row in rows[:12]]
