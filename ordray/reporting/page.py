"""report.html: one file that needs no network and runs no script."""

import contextlib
import importlib
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor

from ordray import storage
from ordray.runs.folder import File


@contextlib.contextmanager
def preloading_renderer() -> Iterator[None]:
    """Import the rendering module in a background thread during the block.

    matplotlib takes over a second to import, which a driver has to spare while it waits for its workers.
    """
    with ThreadPoolExecutor(1) as loader:
        loader.submit(importlib.import_module, "ordray.reporting.rendering")
        yield


def write_report(folder: str) -> str:
    """Write report.html from the files of a command that has finished, and return its path."""
    from ordray.reporting.folder_contents import read_results

    results = read_results(folder)

    from ordray.reporting.rendering import render

    page = render(results)
    path = results.folder / File.REPORT
    storage.write_bytes(path, page.encode(errors="backslashreplace"))
    return path
