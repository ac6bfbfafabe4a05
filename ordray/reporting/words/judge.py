"""The sentences in the result of `ordray judge`."""

from ordray.judging.tally import Answers

_MAX_EXAMPLES = 3


def unclear_warnings(answers: list[Answers], cache_entry: str) -> list[str]:
    """Return one warning, with examples and advice, if over a fifth of the replies gave no verdict; else none.

    `answers` has the judge's replies to each question. `ordray cache {cache_entry}` is the command that removes them.
    """
    unclear = [reply for answer in answers for reply in answer.unclear]
    n_clear = sum(len(answer.levels) for answer in answers)  # each verdict is one level of the rating scale
    total = len(unclear) + n_clear
    if 5 * len(unclear) <= total:
        return []

    endings = []
    for reply in unclear:
        mark = " (cut off)" if reply.is_cut else ""
        endings.append(f"\n  {reply.text[-160:]!r}{mark}")
    distinct_endings = list(dict.fromkeys(endings))
    examples = "".join(distinct_endings[:_MAX_EXAMPLES])

    n_cut = sum(reply.is_cut for reply in unclear)
    if 2 * n_cut > len(unclear):
        advice = (
            "Most were cut off or filtered. Give the model a longer context and answer, on a server (judge.url), "
            f"and forget these answers with `ordray cache {cache_entry}`."
        )
    else:
        advice = "Use a stronger judge.model, or a judge.prompt that asks for no other form of answer."
    return [f"{len(unclear):,} of {total:,} answers do not end in a verdict on a line of its own:{examples}\n{advice}"]
