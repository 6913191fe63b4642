"""Runs a command beside a PostgreSQL server, whose URL it gives in SPATE_TEST_POSTGRES."""

import os
import subprocess
import sys

from comparison.databases import Postgres

with Postgres() as server:
    environment = {**os.environ, "SPATE_TEST_POSTGRES": server.url()}
    sys.exit(subprocess.run(sys.argv[1:], env=environment, check=False).returncode)
