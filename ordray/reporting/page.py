"""report.html: one file that needs no network."""

from ordray import storage
from ordray.outputs.folder import File


def write_report(folder: str) -> str:
    """Write report.html from the files in a command's output, and return its path.

    It takes no lock and writes no other file, so a sweep may be running there.
    """
    from ordray.evaluation.sweep_results import is_finished
    from ordray.reporting.folder_contents import UnfinishedResults, read_results

    results = read_results(folder)

    from ordray.reporting.rendering import render

    page = render(results)
    path = results.folder / File.REPORT
    storage.write_bytes(path, page.encode(errors="backslashreplace"))
    if isinstance(results, UnfinishedResults) and is_finished(storage.read_json(results.folder / File.SUMMARY)):
        return write_report(folder)  # the sweep finished meanwhile, and its last page may just have been replaced
    return path
