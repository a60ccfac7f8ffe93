"""Times lanewise against the fastest calls of its peers. `make bench` installs them and runs this.

The peers read their thread counts and instruction sets from the environment as they load, so this
script only prepares that environment, and the `scoreboard` package does the timing in a new process.
"""

import os
import subprocess
import sys
from pathlib import Path

from scoreboard.host import ONE_THREAD, Tier
from scoreboard.options import parse_options

BENCHMARKS = Path(__file__).resolve().parent


def main() -> int:
    environment = {name: value for name, value in os.environ.items() if not name.startswith("OPENBLAS_")}
    environment |= ONE_THREAD | Tier(parse_options().target).peer_caps
    environment["PYTHONPATH"] = f"{BENCHMARKS}{os.pathsep}{BENCHMARKS.parent / 'examples'}"
    return subprocess.run(
        [sys.executable, "-u", "-m", "scoreboard", *sys.argv[1:]], env=environment
    ).returncode


if __name__ == "__main__":
    sys.exit(main())
