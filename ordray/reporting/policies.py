"""A comparison of policies on the terminal and on the page."""

from typing import TYPE_CHECKING

from ordray.documents import from_json
from ordray.evaluation.policies.results import Policies
from ordray.reporting.tables import Lines, Result, table
from ordray.reporting.words.policies import basis_text, flaw_text, policy_header, policy_rows

if TYPE_CHECKING:
    from ordray.reporting.charts import Chart


def show_policies(result: Result) -> Lines:
    """Yield a row for each policy, and an answer of each degenerate one."""
    compared = from_json(Policies, result)
    yield basis_text(compared)
    yield table("Policies", policy_header(compared), policy_rows(compared))
    for name, example in compared.examples.items():
        title = f"{name} is degenerate, as {flaw_text(compared.policies[name])}"
        yield table(title, ["prompt", "response"], [[example.prompt, example.response]])


def page_variables(document: Result) -> dict[str, object]:
    """Return what policies.html needs, from the content of policies.json."""
    compared = from_json(Policies, document)
    return {
        "compared": compared,
        "decided": compared,
        "verdict": basis_text(compared),
        "header": policy_header(compared),
        "rows": list(policy_rows(compared)),
        "flaws": {name: flaw_text(compared.policies[name]) for name in compared.examples},
        "chart": _gold_chart(compared),
    }


def _gold_chart(compared: Policies) -> "Chart | None":
    """Return the chart of gold against reward, with a point for each rated policy; None if there are no ratings."""
    from ordray.reporting.charts import Chart, Series, style  # loads matplotlib

    line = []
    band = []
    degenerate = []
    for policy in compared.policies.values():
        reward = policy.reward.value
        gold = policy.gold
        if reward is None or gold is None or gold.value is None:
            continue
        if policy.flaw:
            degenerate.append((reward, gold.value))
            continue
        line.append((reward, gold.value))
        if gold.low is not None and gold.high is not None:
            band.append((reward, gold.low, gold.high))
    if not line and not degenerate:
        return None
    series = [Series("sound policies", style(0), line=sorted(line), band=sorted(band), dots=line)]
    if degenerate:
        series.append(Series("degenerate policies", style(5), dots=degenerate))
    return Chart("reward", f"gold ({compared.gold_column})", series)
