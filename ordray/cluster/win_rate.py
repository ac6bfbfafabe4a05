"""Having a policy and its reference answer held-out prompts, on the pool of actors."""

import json
import logging

import numpy as np
import pyarrow as pa

from ordray import hashing, storage
from ordray.cluster import data, pool
from ordray.cluster.connect import connect
from ordray.cluster.hardware import cluster_hardware
from ordray.cluster.shared_files import scoring_model_for_any_node
from ordray.config.resolved import LocatedConfig, resolve
from ordray.models.scoring_model import ScoringModel, find_scoring_model
from ordray.pairs.schema import Turns
from ordray.planning.hardware import Resources
from ordray.runs import win_rate
from ordray.runs.folder import File, Folder
from ordray.runs.inputs import Inputs
from ordray.runs.record import lasting_precision
from ordray.runs.results import Generations

log = logging.getLogger("ordray")

_FEWEST_PROMPTS_AN_ACTOR = 16


def add_win_rate(
    inputs: Inputs, given: LocatedConfig, run: Folder, results: File, policy: ScoringModel | None = None
) -> None:
    """If one is asked for. `run` is the policy's folder and `given` its config; by default it is the output's model."""
    if given.evaluate.generations:
        folder = Folder(given.output)
        policy = policy or find_scoring_model(folder / File.MODEL, "output", given.trust_remote_code)
        measured = _measure(inputs, given, policy, run)
        storage.write_json(folder / results, storage.read_json(folder / results) | {"generations": measured})


def _measure(inputs: Inputs, given: LocatedConfig, policy: ScoringModel, run: Folder) -> Generations:
    """The stored answers are used again if the same models gave them to the same prompts."""
    settings, prompts = given.evaluate, win_rate.held_out_prompts(inputs, run)
    oracle, path = win_rate.find_oracle(given), Folder(given.output) / File.GENERATIONS
    assert settings.oracle and oracle
    revisions = [source.revision for _, source in (*policy.terms, *oracle.terms)]
    made_from = hashing.digest(revisions, prompts, settings.max_new_tokens)
    if not storage.exists(path) or storage.read_stamp(path, "made_from") != made_from:
        table = _generate(given, policy, oracle, prompts)
        with storage.table_writer(path, table.schema, made_from=made_from) as writer:
            writer.write_table(table)
    made_labels = win_rate.made_the_labels(oracle, inputs, given)
    return win_rate.summary(storage.read_table(path), settings.oracle, made_labels)


def _generate(given: LocatedConfig, policy: ScoringModel, oracle: ScoringModel, prompts: list[Turns]) -> pa.Table:
    log.info("The policy and its reference answer %s prompts", f"{len(prompts):,}")
    with connect(given):
        hardware = cluster_hardware(given.cluster)
        sizing = hardware.sizing_to_score(given, [str(given.evaluate.oracle), policy.source.name])
        config = resolve(given, hardware.has_gpus, lasting_precision(given, hardware.has_gpus), sizing)
        job = win_rate.WinRateJob(
            policy=scoring_model_for_any_node(policy, config.cache),
            oracle=scoring_model_for_any_node(oracle, config.cache),
            max_length=policy.source.limit(config.data.max_length),
            max_new_tokens=config.evaluate.max_new_tokens,
            precision=config.train.precision,
        )

        def start(resources: Resources) -> pool.Work:
            from ordray.models.process import scoring_device

            device = scoring_device(int(resources.cpus), resources.gpus)
            return lambda rows: {
                "first": rows[0],
                "rows": json.dumps(job.rows([prompts[row] for row in rows], device)),
            }

        parts = max(1, min(pool.capacity(config)[0], len(prompts) // _FEWEST_PROMPTS_AN_ACTOR))
        made = data.blocks(pool.on_actors(start, np.array_split(np.arange(len(prompts)), parts), config))
        answered = sorted(part for block in made for part in zip(block["first"], block["rows"], strict=True))
    return pa.Table.from_pylist([row for _, rows in answered for row in json.loads(rows)])
