"""`ordray simulate`. It starts no Ray."""

from ordray import storage
from ordray.commands import Result
from ordray.config import Config
from ordray.errors import UserError
from ordray.outputs.folder import File, Folder
from ordray.outputs.ownership import is_own_simulation, overwrite_error
from ordray.reporting.simulation import plot
from ordray.simulation import theory


def simulate(config: Config) -> Result:
    """Run the simulation and write its JSON and plot, unless that would overwrite a user's or another seed's files."""
    folder = Folder(storage.absolute(config.output or f"runs/simulate-{config.seed}"))
    if not is_own_simulation(folder / File.SIMULATION):
        for file in filter(folder.has, (File.SIMULATION, File.SIMULATION_PLOT)):
            raise overwrite_error(folder, file)
    elif (seed := storage.read_json(folder / File.SIMULATION)["seed"]) != config.seed:
        raise UserError(f"{folder} holds the simulation of seed {seed}. Choose another output.")
    result = theory.simulate(config.seed)
    storage.write_json(folder / File.SIMULATION, result)
    storage.write_bytes(folder / File.SIMULATION_PLOT, plot(result))
    return {**result, "output": folder.path}
