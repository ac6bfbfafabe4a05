#!/usr/bin/env python
"""`ordray evaluate` as a Ray job: ray job submit -- jobs/evaluate.py [CONFIG.yaml] [key=value ...]"""

import sys

from ordray.cli import main

if __name__ == "__main__":
    sys.exit(main(["evaluate", *sys.argv[1:]]))
