"""Having a policy and its reference answer held-out prompts, on the pool of actors."""

import json
from dataclasses import replace

import numpy as np
import pyarrow as pa

from ordray import hashing, storage
from ordray.cluster import ray_data
from ordray.cluster.prepare import resolver_for
from ordray.cluster.runtime.shared_files import scoring_model_for_any_node
from ordray.cluster.runtime.this_process import here_or_on_cluster
from ordray.config.resolved import LocatedConfig, ResolvedConfig
from ordray.data.types import Turns
from ordray.documents import to_json
from ordray.evaluation.results import Generations
from ordray.logs import log
from ordray.models.scoring_model import ScoringModel, find_scoring_model
from ordray.outputs.folder import File, Folder
from ordray.planning.hardware import Resources
from ordray.runs import win_rate
from ordray.runs.inputs import Inputs

_MIN_PROMPTS_PER_ACTOR = 16


def add_win_rate(
    inputs: Inputs, config: LocatedConfig, run: Folder, results: File, policy: ScoringModel | None = None
) -> None:
    """Measure a policy's win rate and add it to the output's `results` file, if `evaluate.generations` asks for it.

    `run` is the policy's folder and `config` its config. `policy` defaults to the model in the output.
    """
    if not config.evaluate.generations:
        return
    folder = Folder(config.output)
    if policy is None:
        policy = find_scoring_model(folder / File.MODEL, "output", config.trust_remote_code)
    measured = _measure_win_rate(inputs, config, policy, run)
    storage.write_json(folder / results, storage.read_json(folder / results) | {"generations": to_json(measured)})


def _measure_win_rate(inputs: Inputs, config: LocatedConfig, policy: ScoringModel, run: Folder) -> Generations:
    """Return how often `evaluate.oracle` prefers the policy's answers to its reference's, on `run`'s held-out prompts.

    The oracle is a reward model that scores both answers, and `run` is the folder of the policy's training or
    evaluation. The stored answers are reused if the same models gave them to the same prompts.
    """
    settings = config.evaluate
    prompts = win_rate.held_out_prompts(inputs, run)
    oracle = inputs.win_rate_oracle
    assert settings.oracle and oracle

    path = Folder(config.output) / File.GENERATIONS
    # `terms` lists the models that make up a score: a policy and its reference, or one reward model.
    revisions = [source.revision for _, source in (*policy.terms, *oracle.terms)]
    made_from = hashing.digest(revisions, prompts, settings.max_new_tokens, win_rate.MEASURES)
    is_stored = storage.exists(path) and storage.read_stamp(path, "made_from") == made_from
    if not is_stored:
        table = _generate(replace(inputs, config=config), policy, oracle, prompts)
        with storage.table_writer(path, table.schema, made_from=made_from) as writer:
            writer.write_table(table)
    oracle_made_training_labels = win_rate.made_the_labels(oracle, inputs, config)
    return win_rate.summary(storage.read_table(path), settings.oracle, oracle_made_training_labels)


def _generate(inputs: Inputs, policy: ScoringModel, oracle: ScoringModel, prompts: list[Turns]) -> pa.Table:
    """Return a table of the policy's and its reference's answers to `prompts`, with the oracle's scores."""
    log.info("The policy and its reference answer %s prompts", f"{len(prompts):,}")
    config = inputs.config
    with here_or_on_cluster(config):
        resolver = resolver_for(inputs, scoring_models=[str(config.evaluate.oracle), policy.source.name])
        resolved = resolver(config)  # with each `auto` decided for this hardware and these models
        job = win_rate.WinRateJob(
            policy=scoring_model_for_any_node(policy, resolved.cache),
            oracle=scoring_model_for_any_node(oracle, resolved.cache),
            max_length=policy.source.limit(resolved.data.max_length),
            max_new_tokens=resolved.evaluate.max_new_tokens,
            precision=resolved.train.precision,
        )
        rows = _answer_on_pool(job, prompts, resolved)
    return pa.Table.from_pylist(rows)


def _answer_on_pool(job: win_rate.WinRateJob, prompts: list[Turns], config: ResolvedConfig) -> list[dict[str, object]]:
    """Give each actor of the pool a slice of the prompts, and return the job's rows in the order of the prompts."""

    def start_actor(resources: Resources) -> ray_data.Work:
        from ordray.models.process import scoring_device

        device = scoring_device(int(resources.cpus), resources.gpus)

        def answer(indices: np.ndarray) -> dict[str, object]:
            rows = job.rows([prompts[index] for index in indices], device)
            return {"first_prompt": indices[0], "rows": json.dumps(rows)}

        return answer

    most_actors = ray_data.pool_capacity(config).most_actors
    actors = max(1, min(most_actors, len(prompts) // _MIN_PROMPTS_PER_ACTOR))
    slices = np.array_split(np.arange(len(prompts)), actors)
    results = ray_data.map_on_pool(start_actor, slices, config)
    answered = []
    for result in sorted(results, key=lambda result: result["first_prompt"]):
        answered += json.loads(result["rows"])
    return answered
