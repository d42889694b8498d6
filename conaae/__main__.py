"""`python -m conaae`."""

import sys

from conaae.cli import main

sys.exit(main())
