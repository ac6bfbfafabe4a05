"""`ordray score`."""

from typing import Any

import pyarrow as pa

from ordray import storage
from ordray.config import Config
from ordray.errors import UserError
from ordray.stages.cluster import connect
from ordray.stages.output import claimed, placed
from ordray.stages.study import Study


def score(config: Config) -> dict[str, Any]:
    if not config.oracle.model:
        raise UserError("Set oracle.model to the model that is to score the pairs.")
    config = placed(config, "score")
    study = Study(config, with_sets=False)
    study.find_oracle(config)
    with claimed(config, "score", study.corpora, study.models), connect(config):
        study.score_oracles()
        scores = study.oracle_scores(config)
        table = pa.table(
            {"id": pa.array(study.pairs.id, pa.string()), "score_a": scores[:, 0], "score_b": scores[:, 1]}
        )
        storage.write_table(f"{config.output}/scores.parquet", table)
    return {"output": config.output, "counts": study.pairs.counts | {"used": len(table)}}
