#!/usr/bin/env python
"""`ordray train` as a Ray job: ray job submit -- jobs/train.py [CONFIG.yaml] [key=value ...]"""

import sys

from ordray.cli import main

if __name__ == "__main__":
    sys.exit(main(["train", *sys.argv[1:]]))
