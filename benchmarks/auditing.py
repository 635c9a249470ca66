"""The audit of the reference table beside pandas: `python -m benchmarks.auditing`."""

from benchmarks.harness import CACHE, cached, print_table, run_python
from rankloop.demo.generator import generate_judgments

PANDAS = "import sys, pandas; pandas.read_csv(sys.argv[1]).corr()"


def main():
    table = cached("reference.csv", lambda path: generate_judgments().table.write_csv(path))
    audit = ("-m", "rankloop", "audit", table)
    jobs = {
        "pandas `read_csv` and `corr`": ("-c", PANDAS, table),
        "`rankloop audit`": audit,
        "`rankloop audit --report`": (*audit, "--report", CACHE / "audit.html"),
    }
    rounds = [{name: run_python(*job) for name, job in jobs.items()} for _ in range(2)]
    best = {name: min(measured[name] for measured in rounds) for name in jobs}
    peer_seconds, _ = next(iter(best.values()))
    print_table(
        "Auditing 235,000 rows of 144 features, start-up included (target: within 3x)",
        ["Job", "Seconds", "Times pandas", "Peak MB"],
        [
            [name, f"{seconds:.1f}", f"{seconds / peer_seconds:.2f}", f"{peak:,.0f}"]
            for name, (seconds, peak) in best.items()
        ],
    )


if __name__ == "__main__":
    main()
