"""`python -m ordray`."""

from ordray.cli import main

raise SystemExit(main())
