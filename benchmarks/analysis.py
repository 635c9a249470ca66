"""`analyze` on ten million events, against pandas: `python -m benchmarks.analysis [EVENTS]`.

The pandas scripts compute the same result, balance check and data for the plots, and must give the
same number. They are written for these clean logs alone, and check nothing else.
"""

import json
import sys
from pathlib import Path

import numpy as np

from benchmarks.harness import cached, print_table, run_python

PAGE, CHUNK = 10, 500_000
TEAMS = ["old", "new"]


def text(prefix, numbers):
    import polars as pl

    return prefix + pl.Series(numbers).cast(pl.String).str.zfill(10)


def active_users(rng, rows, users):
    return rng.permutation(users)[(users * rng.random(rows) ** 2).astype(int)]


def write_table(path, events):
    import polars as pl

    rng = np.random.default_rng(0)
    search = np.sort(rng.integers(events // 2, size=events))
    pl.DataFrame(
        {
            "user_id": text("u", active_users(rng, events // 2, events // 10)[search]),
            "search_id": text("s", search),
            "team": pl.Series(["old", "new"]).gather((rng.random(events) < 0.502).astype(int)),
            "position": rng.integers(1, PAGE + 1, events),
        }
    ).write_csv(path)


def write_export(path, events):
    """The same with times and event ids, one in a thousand of them sent twice."""
    import polars as pl

    write_table(path, events)
    seconds = 1_740_000_000 + pl.int_range(pl.len()) * 14 * 86_400 // events
    rows = pl.read_csv(path).with_columns(
        event_id=text("e", np.arange(events)),
        time=pl.from_epoch(seconds).dt.strftime("%Y-%m-%dT%H:%M:%SZ"),
    )
    pl.concat([rows, rows.gather_every(1000)]).write_csv(path)


def write_folder(path, events):
    """Four pages to six clicks, one in a thousand of which was sent twice."""
    import polars as pl

    from rankloop.online.events import EventWriter

    rng, writer, searches = np.random.default_rng(0), EventWriter(path), events * 4 // 10
    users, catalogue = active_users(rng, searches, events // 10), text("i", np.arange(50_000))
    for start in range(0, searches, CHUNK):
        number = np.arange(start, min(start + CHUNK, searches))
        first = rng.integers(2, size=(len(number), PAGE // 2, 1))
        team = np.concatenate([first, 1 - first], axis=2).reshape(-1, PAGE)
        item = rng.integers(len(catalogue) - PAGE, size=(len(number), 1)) + np.arange(PAGE)
        time = pl.Series(1_740_000_000 + number * 14 * 86_400 // searches) * 1_000_000
        pages = pl.DataFrame(
            {
                "search_id": text("s", number),
                "user_id": text("u", users[number]),
                "time": time.cast(pl.Datetime("us", "UTC")),
                "items": catalogue.gather(item.ravel()).reshape((-1, PAGE)),
                "teams": pl.Series(["old", "new"]).gather(team.ravel()).reshape((-1, PAGE)),
                "credits": np.eye(2)[team],
            }
        )
        writer.add_searches(pages.with_columns(rankers=["old", "new"], method=pl.lit("team-draft")))
        page, place = np.nonzero(rng.random(team.shape) < 0.1494 + 0.0012 * team)
        clicks = pl.DataFrame(
            {
                "event_id": text("e", number[page] * PAGE + place),
                "kind": "click",
                "time": pages["time"].gather(page),
                "search_id": pages["search_id"].gather(page),
                "item_id": catalogue.gather(item[page, place]),
            }
        )
        writer.add_events(pl.concat([clicks, clicks.gather_every(1000)]))


def lead(users, counts):
    """The deciding statistic and its test, from each user's credit to `old` and to `new`."""
    from scipy import stats

    usual, high = counts[counts > 0].quantile([0.9, 0.99], interpolation="lower")
    most = min(high, 10 * usual)
    weight = np.sqrt(counts.clip(upper=most)) / counts * (counts <= max(20 * most, 1000))
    leads = ((users["new"] - users["old"]) * weight).fillna(0)
    total = ((users["new"] + users["old"]) * weight).sum()
    return leads.sum() / total, stats.ttest_1samp(leads, 0).pvalue


def pandas_result(clicks):
    """The result, the users won and lost, and the data of the plots by position and by day."""
    users = clicks.groupby("user_id", sort=False)[TEAMS].sum()
    np.sign(users["new"] - users["old"]).value_counts()
    clicks.groupby("position")[TEAMS].sum()
    if "time" in clicks:
        days = clicks.groupby([clicks["time"].dt.floor("D"), "user_id"], sort=False)[TEAMS].sum()
        for _, day in days.groupby(level=0):
            lead(day, day.sum(axis=1))
    return lead(users, users.sum(axis=1))[0]


def pandas_table(path):
    import pandas as pd

    rows = pd.read_csv(path, dtype={"user_id": str, "team": "category"})
    if "time" in rows:
        rows = rows.drop_duplicates("event_id")
        rows["time"] = pd.to_datetime(rows["time"])
    return pandas_result(rows.assign(**{name: rows["team"] == name for name in TEAMS}))


def pandas_folder(path):
    import pandas as pd

    def read(table, *columns):
        return pd.read_parquet(f"{path}/{table}", columns=[*columns], dtype_backend="pyarrow")

    events = read("events", "event_id", "search_id", "item_id", "time").drop_duplicates("event_id")
    pages = read("searches", "search_id", "offset", "user_id", "items", "credits")
    pages = pages.drop_duplicates(["search_id", "offset"])
    items = pages["items"].list.flatten()
    shown = pages.loc[items.index, ["search_id", "user_id"]].reset_index(drop=True)
    shown["item_id"], shown["position"] = items.array, shown.index % PAGE + 1
    credits = pages["credits"].list.flatten().list.flatten().to_numpy(float).reshape(-1, 2)
    shown[TEAMS] = credits

    blind = (credits / shown[["position"]].to_numpy()).reshape(-1, PAGE, 2).sum(axis=1)
    balance = pd.DataFrame(blind, pages.index, TEAMS).groupby(pages["user_id"], sort=False)
    lead(balance.sum(), balance.size())
    shown.groupby("position")[TEAMS].sum()

    clicks = events.merge(shown, on=["search_id", "item_id"], how="left")
    return pandas_result(clicks[clicks["user_id"].notna()])


def with_rankloop(path):
    import rankloop as rl

    return rl.analyze(path, control="old").comparisons[0].difference


def measure(job, path):
    answer = path.with_name("analysis-answer.json")
    seconds, megabytes = run_python("-m", "benchmarks.analysis", job.__name__, path, answer)
    return seconds, megabytes, json.loads(answer.read_text())


def main(events=10_000_000):
    logs = {
        "CSV of four columns": (f"clicks-{events}.csv", write_table, pandas_table),
        "CSV with event ids and times": (f"export-{events}.csv", write_export, pandas_table),
        "Event folder": (f"events-{events}", write_folder, pandas_folder),
    }
    rows = []
    for name, (file, write, peer) in logs.items():
        path = cached(file, lambda draft, write=write: write(draft, events))
        ours, theirs = measure(with_rankloop, path), measure(peer, path)
        if abs(ours[2] - theirs[2]) > 1e-9:
            sys.exit(f"The answers differ on {name}: {ours[2]} and {theirs[2]}.")
        figures = [f"{ours[0]:.1f}", f"{theirs[0]:.1f}", f"{theirs[0] / ours[0]:.1f}"]
        rows.append([name, *figures, f"{ours[1]:,.0f}", f"{theirs[1]:,.0f}"])
    print_table(
        f"analyze on {events:,} events, from process start (target: 3x pandas, under 2 GB)",
        ["Log", "rankloop, s", "pandas, s", "Times faster", "rankloop, MB", "pandas, MB"],
        rows,
    )


if __name__ == "__main__":
    if len(sys.argv) == 4:
        Path(sys.argv[3]).write_text(json.dumps(globals()[sys.argv[1]](sys.argv[2])))
    else:
        main(*map(int, sys.argv[1:]))
