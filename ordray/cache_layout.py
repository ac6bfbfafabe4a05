"""The folders of a cache, and the names of what ordray writes there. docs/formats.md says what each holds."""

import re

# Folders of Parquet files that are named by a hash of their content. Each folder is one entry of `ordray cache`.
TEXTS = "texts"
TABLES = "tables"

# Folders of subfolders whose names end in a hash. Each subfolder is one entry of `ordray cache`.
TOKENS = "tokens"
SCORES = "scores"
VERDICTS = "verdicts"
MODELS = "models"
MIRROR = "mirror"

ENTRY = re.compile(
    rf"({TEXTS}|{TABLES})(?=/[0-9a-f]{{24}}\.parquet$)"
    rf"|(({TOKENS}|{VERDICTS}|{MODELS}|{MIRROR})/|{SCORES}/[\w-]+-)[0-9a-f]{{16}}(?=/|$)"
)
"""The pattern that matches an entry's name at the start of a path relative to the cache."""


def entry_within(path: str) -> str | None:
    """Return the name of the cache entry that a file belongs to, wherever the cache lies in its path."""
    match = re.search(f"(?:^|/)({ENTRY.pattern})", path)
    return match[1] if match else None
