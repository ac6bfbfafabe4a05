"""report.html: one file that needs no network and runs no script."""

from ordray import storage
from ordray.runs.folder import File


def write_report(folder: str) -> str:
    """Write the page from the files of a finished run, evaluation or sweep. Returns its path."""
    from ordray.reporting.results import read_results

    results = read_results(folder)

    from ordray.reporting.rendering import render  # matplotlib takes a second to import

    path = results.folder / File.REPORT
    storage.write_bytes(path, render(results).encode(errors="backslashreplace"))
    return path
