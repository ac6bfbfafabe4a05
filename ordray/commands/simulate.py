"""`ordray simulate`. It starts no Ray."""

from ordray import storage
from ordray.commands import Result
from ordray.config import Config
from ordray.errors import UserError
from ordray.reporting.simulation import plot
from ordray.runs.folder import File, Folder
from ordray.runs.ownership import is_own_simulation, would_write_over
from ordray.simulation import theory


def simulate(config: Config) -> Result:
    folder = Folder(storage.absolute(config.output or f"runs/simulate-{config.seed}"))
    if not is_own_simulation(folder / File.SIMULATION):
        for file in filter(folder.has, (File.SIMULATION, File.SIMULATION_PLOT)):
            raise would_write_over(folder, file)
    elif (seed := storage.read_json(folder / File.SIMULATION)["seed"]) != config.seed:
        raise UserError(f"{folder} holds the simulation of seed {seed}. Choose another output.")
    result = theory.simulate(config.seed)
    storage.write_json(folder / File.SIMULATION, result)
    storage.write_bytes(folder / File.SIMULATION_PLOT, plot(result))
    return {**result, "output": folder.path}
