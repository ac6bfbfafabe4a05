#!/usr/bin/env python
"""`ordray score` as a Ray job: ray job submit -- jobs/score.py [CONFIG.yaml] [key=value ...]"""

import sys

from ordray.cli import main

if __name__ == "__main__":
    sys.exit(main(["score", *sys.argv[1:]]))
