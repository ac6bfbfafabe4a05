"""`ordray cache`: list or remove the entries of the cache and of this node's mirror. It starts no Ray."""

from ordray import storage
from ordray.cache import contents
from ordray.cache_layout import MIRROR
from ordray.commands import Result
from ordray.config import Config
from ordray.errors import UserError, suggestion
from ordray.outputs.folder import with_folders


def cache(config: Config, remove: list[str]) -> Result:
    """Remove the named entries and list the rest. Remove nothing if any of them is missing or in use.

    The entries include this node's mirror: its local copies of remote files.
    """
    folder = with_folders(config, "cache").cache
    entries = {entry["name"]: entry for entry in contents.entries(folder)}
    own_cache = str(storage.user_cache())
    if own_cache != folder:  # this node's mirror is in the user's own cache, whichever cache is configured
        entries |= {entry["name"]: entry for entry in contents.entries(own_cache) if entry["name"].startswith(MIRROR)}

    for name in remove:
        if name not in entries:
            advice = suggestion(name, entries) if entries else "It is empty."
            raise UserError(f"{folder} holds no {name}. {advice}")
        if entries[name]["in_use"]:
            raise UserError(
                f"A job may be using {name}, so nothing was removed. Try after it, or 5 minutes after a kill."
            )
    removed = [entries.pop(name) for name in dict.fromkeys(remove)]
    for entry in removed:
        contents.remove(entry)
    return {"cache": folder, "entries": list(entries.values()), "removed": removed}
