"""The time of a merge: `python -m benchmarks.interleaving`."""

import random
from itertools import count, cycle

import rankloop as rl
from benchmarks.harness import best_times, print_table
from rankloop.online.interleaving import METHODS


def bare_team_draft(a, b, k):
    """The loop that a team would write for itself: no seed, no checks, no ranks."""
    items, teams, seen = [], [], set()
    sides = [("old", iter(a)), ("new", iter(b))]
    while len(items) < k:
        for team, rest in sides if random.random() < 0.5 else sides[::-1]:
            for item in rest:
                if item not in seen:
                    seen.add(item)
                    items.append(item)
                    teams.append(team)
                    break
    return items, teams


def pairs_of_lists(length, how_many):
    """Ever different lists with two thirds of their items in common, so that no plan is reused."""
    chance, ids = random.Random(0), [f"doc-{n}" for n in range(length * 3 // 2)]
    return cycle(
        [
            {"old": chance.sample(ids, length), "new": chance.sample(ids, length)}
            for _ in range(how_many)
        ]
    )


def main():
    rankings = next(pairs_of_lists(10, 1))
    old, new = rankings.values()
    seeds = cycle([f"search-{n}" for n in range(1000)])
    jobs = {
        "Bare team-draft loop": lambda: bare_team_draft(old, new, 10),
        "rl.interleave": lambda: rl.interleave(rankings, 10, seed=next(seeds)),
    }
    times = best_times(jobs, rounds=40, calls=500)
    bare = times["Bare team-draft loop"]
    print_table(
        "The default merge of two lists of 10 (target: within 4x)",
        ["Merge", "µs", "Times the bare loop"],
        [
            [name, f"{seconds * 1e6:.1f}", f"{seconds / bare:.1f}"]
            for name, seconds in times.items()
        ],
    )

    long_lists, numbers = pairs_of_lists(1000, 120), count()

    def merge(method):
        page = rl.interleave(next(long_lists), 20, seed=next(numbers), method=method)
        return page.ranks, page.credits()

    times = best_times({name: lambda name=name: merge(name) for name in METHODS}, calls=5)
    print_table(
        "Two lists of 1,000 to a page of 20, with ranks and credits (target: under 50 ms)",
        ["Method", "ms"],
        [[name, f"{seconds * 1e3:.2f}"] for name, seconds in times.items()],
    )


if __name__ == "__main__":
    main()
