"""Time and memory as the data grow: `python -m benchmarks.scaling [PART...] [--shrink N]`.

The parts are `commands`, `events` and `streaming`. It needs Linux, Java and `unshare`. Every run is
a whole command in a new process, and the two engines must give the same answer.
"""

import argparse
import json
import math
import os
import resource
import subprocess
import sys
import tempfile
import time
from collections import Counter
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from benchmarks import scaling_inputs as inputs
from benchmarks.harness import CACHE, OFFLINE, print_table

LOCAL = ["--engine", "spark", "--master", "local[2]"]
CLUSTER = ["--engine", "spark", "--master", "local-cluster[2,1,1024]"]


@dataclass
class Run:
    seconds: float
    peaks: Counter
    """Megabytes, for each role and for `all`."""
    result: dict

    def cells(self, *roles):
        return [f"{self.seconds:,.1f}", *(f"{self.peaks[role]:,.0f}" for role in roles)]


def memory_by_role(pid, role="python"):
    """The resident megabytes of a process and all below it, less the files that they map."""
    found = Counter()
    with suppress(OSError, KeyError):
        command = Path(f"/proc/{pid}/cmdline").read_bytes()
        if b"ExecutorBackend" in command or b"pyspark.daemon" in command:
            role = "executors"
        elif b"SparkSubmit" in command:
            role = "java"
        status = dict(
            line.split(":") for line in Path(f"/proc/{pid}/status").read_text().splitlines()
        )
        found[role] = sum(int(status[kind].split()[0]) for kind in ("RssAnon", "RssShmem")) / 976.6
        for children in Path(f"/proc/{pid}/task").glob("*/children"):
            with suppress(OSError):
                for child in children.read_text().split():
                    found += memory_by_role(child, role)
    return found


def run(*arguments, cap=None):
    """`cap` is in bytes. The kernel refuses the process any memory beyond it."""
    command = [sys.executable, "-m", "rankloop", *map(str, arguments), "--json"]
    limit = cap and (lambda: resource.setrlimit(resource.RLIMIT_DATA, (cap, cap)))
    # The cap also counts what is reserved and never used, and Arrow's own allocator reserves 1 GB.
    variables = os.environ | ({"ARROW_DEFAULT_MEMORY_POOL": "system"} if cap else {})
    peaks, start = Counter(), time.perf_counter()
    with tempfile.TemporaryFile("w+") as out, tempfile.TemporaryFile("w+") as errors:
        prefix = OFFLINE if "spark" in command else []
        process = subprocess.Popen(
            [*prefix, *command], stdout=out, stderr=errors, preexec_fn=limit, env=variables
        )
        while process.poll() is None:
            now = memory_by_role(process.pid)
            peaks |= now + Counter(all=now.total())
            time.sleep(1 if prefix else 0.05)
        seconds = time.perf_counter() - start
        out.seek(0), errors.seek(0)
        if process.returncode:
            sys.exit(f"{' '.join(command)} failed:\n{errors.read()}")
        print(f"{seconds:6.1f} s  {' '.join(command[3:])}", file=sys.stderr, flush=True)
        return Run(seconds, peaks, json.load(out))


def require_same(ours, theirs):
    if isinstance(ours, dict | list):
        pairs = (each.values() if isinstance(each, dict) else each for each in (ours, theirs))
        for pair in zip(*pairs, strict=True):
            require_same(*pair)
    elif ours != theirs and not (
        isinstance(ours, float) and math.isclose(ours, theirs, rel_tol=1e-9, abs_tol=1e-9)
    ):
        sys.exit(f"The engines differ: {ours!r} and {theirs!r}.")


def commands(shrink, out):
    small, large, model = 30_000 // shrink, 300_000 // shrink, inputs.model()
    trees = ["--ranker", "xgboost", "--param", "n_estimators=20", "--no-early-stopping"]
    jobs = {
        "rank": lambda table: [model, table, "--out", out / "ranked.parquet"],
        "evaluate": lambda table: [table, "--model", model],
        "audit": lambda table: [table],
        "train": lambda table: [table, "--out", out / "model", "--force", *trees],
    }
    rows = []
    for name, arguments in jobs.items():
        runs = {
            engine: [run(name, *arguments(inputs.judgments(n)), *flags) for n in (small, large)]
            for engine, flags in (("embedded", []), ("Spark", LOCAL))
        }
        if name in ("rank", "evaluate"):
            require_same(*([each.result for each in pair] for pair in runs.values()))
        for engine, (one, ten) in runs.items():
            ratio = f"{ten.seconds / one.seconds:.1f}"
            rows.append([f"`{name}`", engine, *one.cells("all"), *ten.cells("all"), ratio])
    print_table(
        f"{small:,} and {large:,} rows of 107 features, with the memory of all processes",
        ["Command", "Engine", "1x, s", "1x, MB", "10x, s", "10x, MB", "Time, 10x over 1x"],
        rows,
    )


def events(shrink, out):
    counts, rows, results = (10_000_000 // shrink, 100_000_000 // shrink), [], []
    for engine, flags, cap in (("embedded, 4 GB cap", [], 4 * 10**9), ("Spark", CLUSTER, None)):
        runs = [run("analyze", inputs.events(count), *flags, cap=cap) for count in counts]
        results.append([each.result for each in runs])
        for count, each in zip(counts, runs, strict=True):
            ratio = f"{each.seconds / runs[0].seconds:.1f}"
            rows.append([engine, f"{count:,}", *each.cells("python", "java", "executors"), ratio])
    require_same(*results)
    header = ["Engine", "Events", "Seconds", "Python driver, MB", "Java driver, MB"]
    print_table("`analyze`", [*header, "Two executors, MB", "Time over the smaller"], rows)


def streaming(shrink, out):
    height, cap = 6_000_000 // shrink, 2 * 10**9
    table, model = inputs.judgments(height), inputs.model()
    jobs = {
        "rank": [model, table, "--out", out / "ranked.parquet"],
        "evaluate": [table, "--model", model],
    }
    print_table(
        f"{height:,} rows with scattered queries, {height * 107 * 4 / 1e9:.1f} GB as float32, "
        f"under a cap of {cap / 1e9:g} GB",
        ["Command", "Seconds", "MB"],
        [[f"`{name}`", *run(name, *rest, cap=cap).cells("all")] for name, rest in jobs.items()],
    )


if __name__ == "__main__":
    parts = {part.__name__: part for part in (events, streaming, commands)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", metavar="PART")
    parser.add_argument("--shrink", type=int, default=1, help="Divide every size by this.")
    asked = parser.parse_args()
    CACHE.mkdir(parents=True, exist_ok=True)
    for chosen in [parts[name] for name in asked.parts or parts]:
        with tempfile.TemporaryDirectory(dir=CACHE) as folder:
            chosen(asked.shrink, Path(folder))
