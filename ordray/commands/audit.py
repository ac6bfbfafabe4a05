"""`ordray audit`. It starts no Ray and loads no model."""

from ordray import storage
from ordray.auditing.findings import build_audit, judgements
from ordray.cache.corpus import read_corpus
from ordray.commands import Result
from ordray.config import Config
from ordray.pairs.ingest.reading import ReadOptions
from ordray.reporting.page import write_report
from ordray.runs.files.details import write_raters
from ordray.runs.folder import File, with_folders
from ordray.runs.inputs import Inputs
from ordray.runs.ownership import data_among
from ordray.runs.record import writing_output


def audit(user_config: Config) -> Result:
    """Check the votes and each rater, and write audit.json, the rater tables and the report."""
    config = with_folders(user_config, "audit")
    corpus = read_corpus(config.data, config.cache, need_texts=False, options=ReadOptions(data_among))
    pairs, votes = corpus.pairs, judgements(corpus.pairs, config.data.name, config.labels.exclude_raters)
    with writing_output(Inputs(config, corpus, sets={}), "audit") as folder:
        tables = write_raters(pairs, folder)
        findings = build_audit(corpus, votes, tables["raters"], config.labels.exclude_raters)
        if excluded := len(config.labels.exclude_raters):
            findings["notes"].append(f"The figures leave out the {excluded:,} raters of labels.exclude_raters.")
        elif findings["exclude_raters"]:
            findings["notes"].append(
                "Doubtful raters lower the figures. An audit with labels.exclude_raters leaves them out."
            )
        storage.write_json(folder / File.DETAILS, {"layout": pairs.layout, "reading": pairs.reading, **tables})
        storage.write_json(folder / File.AUDIT, findings)
        write_report(folder.path)
    return {**findings, **tables, "output": folder.path}
