"""A local judge on the pool of actors."""

import numpy as np

from ordray.cache.verdicts import VerdictCache
from ordray.cluster import pool, ray_data
from ordray.cluster.prepare import resolver_for
from ordray.cluster.runtime.shared_files import for_any_node, require_shared
from ordray.cluster.runtime.this_process import here_or_on_cluster
from ordray.judging.questions import Form
from ordray.models.files.source import ModelSource
from ordray.planning.hardware import Resources
from ordray.runs.inputs import Inputs

# A chunk is the most work that a fault can lose.
_CHUNK_PAIRS_ON_CPU = 16
_CHUNK_PAIRS_ON_GPU = 256


def judge_on_cluster(inputs: Inputs, source: ModelSource, rows: np.ndarray, cache: VerdictCache) -> None:
    """Ask the judge model `source` about the pairs at the sorted `rows`, and write its verdicts to `cache`'s files."""
    corpus, settings, folder = inputs.corpus, inputs.config.judge, cache.folder
    with here_or_on_cluster(inputs.config):
        config = resolver_for(inputs)(inputs.config)
        require_shared({"cache": config.cache}, bool(config.oracle.gpus))
        shared, precision = for_any_node(source, config.cache), config.train.precision

        def start(resources: Resources) -> pool.Work:
            from ordray.judging.local_model import ask
            from ordray.models.inference import start_frozen

            model = start_frozen(shared, "logprob", precision, shared.longest, int(resources.cpus), resources.gpus)

            def answer(chunk: np.ndarray) -> dict[str, int]:
                questions = list(Form.of(settings).questions(corpus, np.asarray(chunk)))
                ask(model, shared, settings, questions, VerdictCache(folder))
                return {"done": len(chunk)}

            return answer

        size = _CHUNK_PAIRS_ON_GPU if config.oracle.gpus else _CHUNK_PAIRS_ON_CPU
        chunks = np.split(rows, range(size, len(rows), size))
        ray_data.finish(pool.results(start, chunks, config), "Pairs judged", len(rows))
