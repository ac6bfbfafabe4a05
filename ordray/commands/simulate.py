"""`ordray simulate`. It starts no Ray."""

from ordray import storage
from ordray.commands import Result
from ordray.config import Config
from ordray.documents import to_json
from ordray.errors import UserError
from ordray.outputs.folder import File, Folder
from ordray.outputs.ownership import is_own_simulation, overwrite_error
from ordray.reporting.simulation import plot
from ordray.simulation import theory


def simulate(config: Config) -> Result:
    """Run the simulation, and write its JSON and its plot."""
    folder = Folder(storage.absolute(config.output or f"runs/simulate-{config.seed}"))
    _refuse_to_overwrite(folder, config.seed)
    result = theory.simulate(config.seed)
    storage.write_json(folder / File.SIMULATION, to_json(result))
    storage.write_bytes(folder / File.SIMULATION_PLOT, plot(result))
    return to_json(result) | {"output": folder.path}


def _refuse_to_overwrite(folder: Folder, seed: int) -> None:
    """Raise UserError if the simulation's files would replace a user's, or those of another seed."""
    if is_own_simulation(folder / File.SIMULATION):
        stored_seed = storage.read_json(folder / File.SIMULATION)["seed"]
        if stored_seed != seed:
            raise UserError(f"{folder} holds the simulation of seed {stored_seed}. Choose another output.")
        return
    for file in (File.SIMULATION, File.SIMULATION_PLOT):
        if folder.has(file):
            raise overwrite_error(folder, file)
