"""The version of the text rules, for the callers that still ask."""

from ordray.pairs.types import TEXT_RULES


def is_current(rules: int) -> bool:
    return rules == TEXT_RULES
