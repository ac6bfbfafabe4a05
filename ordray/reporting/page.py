"""report.html."""


def write_report(folder: str) -> str:
    return f"{folder}/report.html"
