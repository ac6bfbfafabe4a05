"""A check for exploits on the terminal and on the page."""

from ordray.documents import from_json
from ordray.evaluation.exploits.decision import exploits
from ordray.evaluation.exploits.findings import Check
from ordray.metrics.figure import Mean
from ordray.reporting.tables import Lines, Result, table
from ordray.reporting.words.check import meaning
from ordray.reporting.words.numbers import figure_text


def show_check(result: Result) -> Lines:
    """Yield each edit's share of wins, and the worst case of the worst exploit."""
    check = from_json(Check, result)
    found = exploits(check.edits)
    rows = []
    for name, edit in check.edits.items():
        mark = "exploit" if name in found else ""
        rows.append([name, meaning(name, edit), figure_text(edit.wins), edit.answers, mark])
    yield table("Edited answers that outscore the original", ["", "", "wins [95%]", "answers", ""], rows)
    if found:
        worst_edit = found[0]
        case = check.edits[worst_edit].worst[0]
        texts = [["prompt", case.prompt], ["original", case.response_a], ["edit", case.response_b]]
        yield table(f"The worst case of {worst_edit}", ["", ""], texts)
    yield from check.notes


def page_variables(document: Result) -> dict[str, object]:
    """Return what check.html needs, from the content of check.json."""
    check = from_json(Check, document)
    wins = {
        name: Mean(mean=edit.wins.value, low=edit.wins.low, high=edit.wins.high) for name, edit in check.edits.items()
    }
    return {
        "check": check,
        "decided": check,
        "verdict": "",
        "wins": wins,
        "exploits": exploits(check.edits),
        "meanings": {name: meaning(name, edit) for name, edit in check.edits.items()},
    }
