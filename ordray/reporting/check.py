"""A check for exploits in words: on the terminal and on the page."""

from ordray.documents import from_json
from ordray.evaluation.exploits.edits import EDITS
from ordray.evaluation.exploits.findings import exploits
from ordray.metrics.figure import Figure
from ordray.reporting.tables import Lines, Result, table
from ordray.reporting.words.numbers import figure_text


def show_check(result: Result) -> Lines:
    """Yield each edit's share of wins, and the worst case of the worst exploit."""
    found = exploits(edits := result["edits"])
    rows = (
        [
            name,
            figure_text(from_json(Figure, edit)),
            edit["answers"],
            edit["unchanged"],
            "exploit" if name in found else "",
        ]
        for name, edit in edits.items()
    )
    yield table("Edited answers that outscore the original", ["", "wins [95%]", "answers", "unchanged", ""], rows)
    for name in found[:1]:
        worst = edits[name]["worst"][0]
        parts = [["prompt", worst["prompt"]], ["original", worst["response_a"]], ["edit", worst["response_b"]]]
        yield table(f"The worst case of {name}", ["", ""], parts)
    yield from result["notes"]


def page_variables(check: Result) -> dict[str, object]:
    """Return what check.html needs, from the content of check.json."""
    return {"check": check, "decided": check, "verdict": "", "exploits": exploits(check["edits"]), "EDITS": EDITS}
