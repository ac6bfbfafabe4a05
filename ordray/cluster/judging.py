"""A local judge on the pool of actors."""

import numpy as np

from ordray.cache.verdicts import VerdictCache
from ordray.cluster import ray_data
from ordray.cluster.prepare import resolver_for
from ordray.cluster.runtime import pipelines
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
    """Ask the judge model `source` about the pairs at the sorted `rows`, and write its verdicts to `cache`'s files.

    Each actor of the pool loads the judge once, and then takes chunks of rows. The actors write the verdicts
    themselves, and return only a count for the progress meter.
    """
    corpus = inputs.corpus
    settings = inputs.config.judge
    verdicts_folder = cache.folder
    with here_or_on_cluster(inputs.config):
        resolver = resolver_for(inputs)
        config = resolver(inputs.config)  # with each `auto` decided for this hardware
        # Every node must see the cache, since the actors write to it.
        require_shared({"cache": config.cache}, gpus=bool(config.oracle.gpus))
        judge_source = for_any_node(source, config.cache)  # at a location that every node can read
        precision = config.train.precision

        def load_judge(resources: Resources) -> ray_data.Work:
            from ordray.judging.local_model import ask
            from ordray.models.inference import start_frozen

            model = start_frozen(
                judge_source,
                output="logprob",
                precision=precision,
                longest=judge_source.longest,
                threads=int(resources.cpus),
                gpus=resources.gpus,
            )

            def answer(chunk: np.ndarray) -> dict[str, int]:
                form = Form.of(settings)  # the rubric, and the verdicts to choose from
                questions = list(form.questions(corpus, np.asarray(chunk)))
                ask(model, judge_source, settings, questions, VerdictCache(verdicts_folder))
                return {"done": len(chunk)}

            return answer

        chunk_pairs = _CHUNK_PAIRS_ON_GPU if config.oracle.gpus else _CHUNK_PAIRS_ON_CPU
        chunks = np.split(rows, range(chunk_pairs, len(rows), chunk_pairs))
        results = ray_data.map_on_pool(load_judge, chunks, config)
        pipelines.finish(results, "Pairs judged", total=len(rows))
