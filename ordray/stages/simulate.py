"""`ordray simulate`. It starts no Ray."""

from typing import Any

from ordray import storage
from ordray.config import Config
from ordray.errors import UserError
from ordray.feedback import theory
from ordray.reporting.simulation import plot


def simulate(config: Config) -> dict[str, Any]:
    folder = storage.absolute(config.output or f"runs/simulate-{config.seed}")
    stored = f"{folder}/simulation.json"
    if storage.exists(stored) and (seed := storage.read_json(stored).get("seed")) != config.seed:
        raise UserError(f"{folder} holds the simulation of seed {seed}. Choose another output.")
    result = theory.simulate(config.seed)
    storage.write_json(stored, result)
    storage.write_bytes(f"{folder}/simulation.png", plot(result))
    return result | {"output": folder}
