"""Data sets on the Hugging Face hub, and the choice of one of a data set's splits."""

from collections.abc import Iterable

from ordray.data.files import parquet
from ordray.data.files.data_source import DataSource
from ordray.errors import UserError, redact, suggestion

_USUAL_SPLITS = ("train_prefs", "train", "filtered")


def source(name: str, config: str | None, split: str | None) -> DataSource:
    """Load one split of the hub data set `owner/name[/folder][@revision]` as a DataSource."""
    import datasets

    try:
        path, _, revision = name.partition("@")
        owner, repository, *folder = path.split("/")
        options = {"data_dir": "".join(folder) or None, "revision": revision or None}
        splits = datasets.load_dataset(f"{owner}/{repository}", config, **options)
    except Exception as error:  # the hub's client, its HTTP library and each file format raise their own kinds
        reason = redact(" ".join(str(error).split()))[:400].rstrip(".")
        raise UserError(
            f"There is no such file as {name}, and it cannot be loaded from the hub: {reason}. "
            "Check data.path and data.hub_config; a private data set needs HF_TOKEN."
        ) from None
    split = choose_split(splits, split, name)
    table = splits[split].with_format("arrow")
    return DataSource(f"{name} ({split})", "hub", lambda: parquet.rows(table.iter(parquet.BATCH_ROWS)))


def choose_split(splits: Iterable[str], requested: str | None, name: str) -> str:
    """Return the requested split, else the only one, else the usual training split. Raise UserError if none is."""
    splits = list(map(str, splits))
    if requested is not None:
        if requested not in splits:
            raise UserError(f"{name} has no split {requested} (data.hub_split). {suggestion(requested, splits)}")
        return requested
    if len(splits) == 1:
        return splits[0]
    for split in _USUAL_SPLITS:
        if split in splits:
            return split
    raise UserError(f"{name} has several splits ({', '.join(splits)}). Choose one with data.hub_split.")
