"""Times the Python client's calls to the box that the first argument names, and prints their nanoseconds as JSON."""

import json
import subprocess
import sys
import time
from collections.abc import Callable

import lockrun

box, runs, warmup = lockrun.Box(sys.argv[1]), int(sys.argv[2]), int(sys.argv[3])
box.write("small", bytes(1024))
calls: dict[str, Callable[[], object]] = {
    "bare": lambda: subprocess.run(["true"], check=True),
    "read": lambda: box.read("small"),
    "exec": lambda: box.exec(["true"], check=True),
}
samples: dict[str, list[int]] = {name: [] for name in calls}
names = list(calls)
for turn in range(warmup + runs):
    # Every order comes up, so that what one call leaves for the kernel to clean up falls on all alike.
    names = names[::-1] if turn % len(names) == 0 else [*names[1:], names[0]]
    for name in names:
        start = time.perf_counter_ns()
        calls[name]()
        samples[name].append(time.perf_counter_ns() - start)
print(json.dumps({name: times[warmup:] for name, times in samples.items()}))
