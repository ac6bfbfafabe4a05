"""Drawing labels: in a Ray Data map, or by the same function in this process."""

import numpy as np
import pyarrow as pa
import ray.data

from ordray.config import Config
from ordray.feedback.labelling import draw, is_drawn
from ordray.pairs.schema import Pairs
from ordray.stages import pipelines

_BLOCK_ROWS = 65_536


def draw_labels(pairs: Pairs, shares: np.ndarray, config: Config, epochs: int, on_ray: bool) -> np.ndarray:
    """A row for each pair, and a column for each epoch that has labels of its own."""
    columns = {"share": shares, "key": pairs.key, "flipped": pairs.flipped}
    settings, seed = config.labels, config.seed
    if not is_drawn(settings):
        return shares[:, None]
    if not on_ray:
        return draw(columns, settings, seed, epochs)
    labels = np.empty((len(pairs), epochs if settings.resample else 1))

    def label_block(block: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
        return {"row": block["row"], "labels": draw(block, settings, seed, epochs)}

    pipelines.quiet()
    table = pa.table(columns | {"row": np.arange(len(pairs))})
    blocks = [table.slice(begin, _BLOCK_ROWS) for begin in range(0, len(table), _BLOCK_ROWS)]
    # It asks for no CPU, as the trials of a sweep may hold them all.
    for block in pipelines.results(ray.data.from_arrow(blocks).map_batches(label_block, batch_size=None, num_cpus=0)):
        labels[block["row"]] = block["labels"]
    return labels
