"""Which rows are one pair, and how votes join them."""

import json

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from ordray import hashing
from ordray.data.types import TEXTS
from ordray.errors import UserError

PAIRS = "id,prompt,response_a,response_b\n1,Q,x,y\n2,Q,x,z\n3,R,x,y\n"


def test_the_example_is_a_crowd(read_path):
    pairs = read_path("example").pairs
    assert pairs.has_texts
    assert len(pairs.votes) > len(pairs) > len(set(pairs.group)) > len(pairs.votes.raters) > 1


@pytest.mark.parametrize("columns", [{}, {"id": None}])
def test_swapped_sides_pool_with_all_flipped(read_file, columns):
    found = read_file(
        "id,prompt,response_a,response_b,rater,vote,gold,score_a,score_b\n"
        "1,Q,yy,x,bob,0.75,,,\n1,Q,x,yy,ann,1,B,-1,3\n",
        columns=columns,
    )
    pairs = found.pairs
    assert (found.texts, found.votes) == ([("Q", "yy", "x")], [(0, "bob", 0.75), (0, "ann", 0)])
    assert (pairs.votes.swapped.tolist(), pairs.votes.raters) == ([False, True], ("ann", "bob"))
    assert (pairs.gold[0], pairs.score_a[0], pairs.score_b[0]) == (1, 3, -1)
    assert (pairs.flipped[0], pairs.length_a[0], pairs.length_b[0]) == (True, 2, 1)
    assert (pairs.key[0], pairs.counts) == (hashing.key_of(pairs.id[0]), {"read": 2, "pooled": 1})


def test_one_id_for_other_texts_names_the_fix(read_file):
    with pytest.raises(UserError, match=r"line 5: the id '1' .* data.columns.id=null"):
        read_file(f"{PAIRS}1,Q,x,w\n", bad_rows="skip")
    assert len(read_file(f"{PAIRS}1,Q,x,w\n", columns={"id": None}).pairs) == 4


def test_the_same_texts_under_two_ids_are_duplicates(read_file):
    pairs = read_file(f"{PAIRS}4,Q,y,x\n").pairs
    assert (len(pairs), pairs.reading["duplicates"]) == (4, 1)


def test_ids_that_number_the_votes_are_set_aside(read_file):
    content = "id,response_a,response_b,rater,vote\n1,x,y,ann,A\n2,x,y,bob,B\n3,x,z,ann,B\n"
    found = read_file(content)
    assert found.votes == [(0, "ann", 1), (0, "bob", 0), (1, "ann", 0)]
    assert "data.columns.id=id" in found.pairs.reading["notes"][0]
    assert len(read_file(content, columns={"id": "id"}).pairs) == 3


def test_the_group_is_the_prompt_or_else_the_pair(read_file):
    q, also_q, r, none, other = read_file(f"{PAIRS}4,,x,y\n5,,x,z\n").pairs.group
    assert q == also_q
    assert len({q, r, none, other}) == 4


def test_a_votes_file_joins_on_id_and_pairs_without_votes_stay(read_file, write_file):
    votes = write_file("crowd.csv", "Item,who,pick\n3,ann,right\n1.0,,tie\n1,bob,\n")
    found = read_file(PAIRS, votes=votes, vote_columns={"rater": "who", "vote": "pick"})
    assert (len(found.pairs), found.votes) == (3, [(2, "ann", 0), (0, None, 0.5)])
    assert found.pairs.reading["notes"] == ["Pairs with no label or vote: 1."]


def test_a_vote_on_an_unknown_id_is_a_bad_row(read_file, write_file):
    votes = write_file("crowd.csv", "id,rater_1,rater_2\n1,A,B\n9,A,A\n")
    with pytest.raises(UserError, match=r"crowd.csv, line 3: no pair has the id '9'"):
        read_file(PAIRS, votes=votes)
    found = read_file(PAIRS, votes=votes, bad_rows="skip")
    assert (found.votes, found.pairs.counts) == ([(0, "rater_1", 1), (0, "rater_2", 0)], {"read": 3})
    assert found.pairs.reading["votes"]["bad_row"] == 1


def test_votes_cannot_join_pairs_without_ids(read_file, write_file):
    with pytest.raises(UserError, match=r"pairs.csv has no column for id"):
        read_file("chosen,rejected\nx,y\n", votes=write_file("crowd.csv", "id,vote\n1,A\n"))


def test_votes_need_no_texts(read_path, write_file):
    path = write_file("crowd.csv", "# a comment, with a comma\nrater,item,rating,truth\n7,30,1,1\n8,30,0,1\n7,4,0,\n")
    columns = {"id": "item", "vote": "rating", "gold": "truth"}
    for found in (read_path(path, columns=columns), read_path(None, votes=path, vote_columns=columns)):
        assert (found.pairs.has_texts, found.tables, list(found.pairs.id)) == (False, [], ["30", "4"])
        assert (found.votes, found.pairs.counts) == ([(0, "7", 1), (0, "8", 0), (1, "7", 0)], {"read": 3, "pooled": 1})
        np.testing.assert_equal(found.pairs.gold, [1, np.nan])


def test_raters_that_differ_only_in_case_are_pointed_out(read_file):
    notes = read_file("id,rater,vote\n1,Jos\u00e9,A\n2,Jose\u0301,A\n3,JOS\u00c9,A\n").pairs.reading["notes"]
    assert notes[-1].startswith("JOS\u00c9 and Jos\u00e9 count as two raters")


def test_texts_come_in_bounded_tables(read_file):
    found = read_file("chosen,rejected\n" + "".join(f"{index},y\n" for index in range(8200)))
    assert [(len(table), table.schema) for table in found.tables] == [(8192, TEXTS), (8, TEXTS)]
    assert [name for table in found.tables for name in table["id"].to_pylist()] == list(found.pairs.id)


def test_max_pairs_takes_the_smallest_draws_with_their_votes(read_file):
    rows = [{"id": n, "response_a": "x", "response_b": n, "rater": f"r{n}", "vote": n / 20} for n in range(20)]
    draws = hashing.uniform(np.array([hashing.key_of(str(n)) for n in range(20)], np.uint64), 0, "max_pairs")
    expected = sorted(np.argsort(draws)[:5])
    found = read_file(rows, max_pairs=5)
    assert found.votes == [(index, f"r{n}", n / 20) for index, n in enumerate(expected)]
    assert (len(found.pairs.votes.raters), found.pairs.counts) == (5, {"read": 20, "max_pairs": 15})


@pytest.mark.parametrize("change", [{"prompt": "R"}, {"vote": 0.8}, {"rater": "bob"}, {"group": "h"}, {"gold": 1}])
def test_the_fingerprint_follows_all_that_is_read(read_file, change):
    row = {"id": 1, "prompt": "Q", "response_a": "x", "response_b": "y", "rater": "ann", "vote": 0.7, "group": "g"}
    assert read_file([row]).pairs.fingerprint != read_file([row | change]).pairs.fingerprint


VOTE_ROWS = st.lists(
    st.fixed_dictionaries(
        {
            "prompt": st.sampled_from(["Q", "R"]),
            "response_a": st.sampled_from(["", "x", "xy"]),
            "response_b": st.sampled_from(["x", "y", "z"]),
            "rater": st.sampled_from(["ann", "bob"]),
            "vote": st.sampled_from([0, 0.1, 0.5, 1]),
        }
    ).filter(lambda row: row["response_a"] != row["response_b"]),
    min_size=1,
    max_size=12,
)


@settings(derandomize=True, max_examples=40, deadline=None, database=None)
@given(rows=VOTE_ROWS, draw=st.data())
def test_neither_row_order_nor_sides_change_the_votes(read_path, tmp_path_factory, rows, draw):
    def read(rows):
        path = tmp_path_factory.getbasetemp() / "pooled.json"
        path.write_text(json.dumps(rows))
        found = read_path(path, label_range=[1, 0])
        pairs = found.pairs
        assert pairs.counts["read"] - pairs.counts.get("pooled", 0) == len(pairs) == len(found.texts)
        votes = [(pairs.id[n], rater, round(abs(pairs.flipped[n] - value), 9)) for n, rater, value in found.votes]
        return sorted(votes), pairs.fingerprint

    swapped = [{**r, "response_a": r["response_b"], "response_b": r["response_a"], "vote": 1 - r["vote"]} for r in rows]
    assert read(draw.draw(st.permutations(rows))) == read(rows)
    assert read(swapped)[0] == read(rows)[0]
