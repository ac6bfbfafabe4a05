"""ordray under a launcher that starts it several times."""

import sys

from processes import Command, environment

TORCHRUN = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node=2", "--master-addr=127.0.0.1"]


def test_each_rank_of_torchrun_stops_with_what_to_do_instead(tmp_path):
    words = [*TORCHRUN, "--master-port=29617", "-m", "ordray", "train", "data.path=example"]
    with Command(words, tmp_path, cwd=tmp_path) as ranks:
        assert ranks.wait(60) != 0
    messages = [line for line in ranks.log().splitlines() if line.startswith("ordray: ")]
    assert len(messages) == 2 and all("train.workers" in line and "slurm.sbatch" in line for line in messages)
    assert not (tmp_path / "runs").exists()


def test_ranks_with_outputs_of_their_own_and_the_python_api_go_on(tmp_path):
    program = "import ordray; ordray.label({'data.path': 'example', 'output': 'api'})"
    commands = [["ordray", "label", "data.path=example", f"output={name}"] for name in ("first", "second")]
    ranks = [
        Command(words, tmp_path, environment(WORLD_SIZE="3", RANK=str(rank)), tmp_path)
        for rank, words in enumerate([*commands, [sys.executable, "-c", program]])
    ]
    assert [rank.wait(60) for rank in ranks] == [0, 0, 0]
    assert len(list(tmp_path.glob("*/labels.parquet"))) == 3
