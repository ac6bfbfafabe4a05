#!/usr/bin/env python
"""`ordray sweep` as a Ray job: ray job submit -- jobs/sweep.py [CONFIG.yaml] [key=value ...]"""

import sys

from ordray.cli import main

if __name__ == "__main__":
    sys.exit(main(["sweep", *sys.argv[1:]]))
