"""`python -m symshape`."""

from symshape.cli import main

raise SystemExit(main())
