#!/usr/bin/env python
"""`ordray sweep` as a Ray job: ray job submit -- jobs/sweep.py [CONFIG.yaml] [key=value ...]

This is the driver. From here the job goes to ordray/commands/sweep.py, which is its recipe:

1. Ray Data tokenises the pairs and scores them with the oracle, once for all trials: ordray/cluster/ray_data.py.
2. Ray Tune runs a trial for each arm, setting and seed: ordray/cluster/ray_tune.py.
3. A trial draws its labels, and trains in its Tune actor or on Ray Train workers: ordray/cluster/ray_train.py.
   The loop itself starts in ordray/training/worker.py.
4. The driver compares the arms, keeps the best one's model and writes the report.
"""

import sys

from ordray.cli import main

if __name__ == "__main__":
    sys.exit(main(["sweep", *sys.argv[1:]]))
