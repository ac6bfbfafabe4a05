"""report.html: one file that needs no network and runs no script."""

from ordray import storage
from ordray.outputs.folder import File


def write_report(folder: str) -> str:
    """Write report.html from the files of a command that has finished, and return its path."""
    from ordray.reporting.folder_contents import read_results

    results = read_results(folder)

    from ordray.reporting.rendering import render

    page = render(results)
    path = results.folder / File.REPORT
    storage.write_bytes(path, page.encode(errors="backslashreplace"))
    return path
