"""How many threads the process can keep busy."""

import math
import os
import sys
from pathlib import Path

from lanewise.targets.detect.system import read_text

MAX_THREADS = 1024


def usable_cores(root: Path = Path("/")) -> int:
    """The cores in the affinity mask, or fewer if a control group rations CPU time."""
    if sys.platform != "linux":
        return os.cpu_count() or 1
    return min(len(os.sched_getaffinity(0)), *_quotas(root), MAX_THREADS)


def _quotas(root: Path) -> list[int]:
    """In whole cores, for the process's control group and each one above it."""
    quotas = []
    for line in read_text(root / "proc/self/cgroup").splitlines():
        _, controllers, path = line.split(":", 2)
        if not controllers:
            mount, names = root / "sys/fs/cgroup", ["cpu.max"]
        elif "cpu" in controllers.split(","):
            mount, names = root / "sys/fs/cgroup/cpu", ["cpu.cfs_quota_us", "cpu.cfs_period_us"]
        else:
            continue
        group = Path(path.lstrip("/"))
        for level in (group, *group.parents):
            match " ".join(read_text(mount / level / name) for name in names).split():
                case [quota, period] if quota.isdigit():  # no limit is "max" or "-1"
                    quotas.append(math.ceil(int(quota) / int(period)))
    return quotas
