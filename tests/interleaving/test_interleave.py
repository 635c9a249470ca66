"""Seeds, defaults and bad input."""

import subprocess
import sys
from hashlib import blake2b

import numpy as np
import polars as pl
import pytest

import rankloop as rl

TWO = {"old": list("abcdefgh"), "new": list("stuvwxyz")}


def test_the_default_method_depends_on_the_number_of_rankers():
    assert rl.interleave(TWO).method == "competitive-pairs"
    page = rl.interleave({**TWO, "third": [1, 2, 3, 4]})
    assert (page.method, page.rankers) == ("team-draft", ("old", "new", "third"))


@pytest.mark.parametrize("seed", ["search-17", 17, np.int64(17), "", "検索"])
def test_the_coins_are_the_hash_of_the_seed_as_text(seed):
    digest = blake2b(str(seed).encode()).digest()
    leaders = ["new" if digest[start] % 2 else "old" for start in range(56, -1, -8)]
    assert rl.interleave(TWO, 16, seed=seed).teams[::2] == leaders


def test_without_a_seed_neither_ranker_always_leads():
    assert {rl.interleave(TWO).teams[0] for _ in range(60)} == {"old", "new"}


def test_any_ordered_collection_of_ids_will_do():
    page = rl.interleave({"a": [3, 1, 2], "b": [2, 4]}, seed=1)
    for kind in (tuple, np.array, pl.Series, iter):
        assert (
            rl.interleave({"a": kind([3, 1, 2]), "b": kind([2, 4])}, np.int64(10), seed=1) == page
        )


def test_a_page_does_not_change_with_the_lists_it_came_from():
    ids = ["a", "b"]
    page = rl.interleave({"old": ids, "new": ids}, seed=0)
    ids.reverse()
    assert page.ranks == [(1, 1), (2, 2)]


@pytest.mark.parametrize(
    ("rankings", "options", "message"),
    [
        ([["a"], ["b"]], {}, "each ranker's name"),
        ({"old": ["a"]}, {}, "at least two rankers"),
        ({"old": "abc", "new": ["a"]}, {}, "'old' is a str"),
        ({"old": ["a"], "new": {"a", "b"}}, {}, "'new' is a set"),
        ({"old": ["a"], "new": None}, {}, "'new' is not a list of ids"),
        ({"old": [{"id": 1}], "new": []}, {}, "'old' is not a list of ids"),
        ({None: ["a"], "new": ["b"]}, {}, "name is text"),
        (TWO, {"k": -1}, "k is -1"),
        (TWO, {"k": 2.5}, "k is 2.5"),
        (TWO, {"seed": object()}, "The seed is"),
        (TWO, {"method": "coin"}, "Choose from 'team-draft'"),
        ({**TWO, "third": []}, {"method": "balanced"}, "at most 2 rankers.*team-draft"),
        ({str(n): [] for n in range(101)}, {}, "at most 100 rankers.*fewer"),
        ({"a": range(2000), "b": []}, {"k": 1001, "method": "optimized"}, "at most 1,000 items"),
    ],
)
def test_bad_input_is_named(rankings, options, message):
    with pytest.raises(rl.InputError, match=message):
        rl.interleave(rankings, **options)


def test_merging_imports_no_heavy_library():
    code = (
        "import sys, rankloop as rl; rl.interleave({'a': [1], 'b': [2]});"
        "print([name for name in ('numpy', 'polars', 'scipy') if name in sys.modules])"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "[]"


def test_ids_as_numbers_and_as_text_are_not_merged_into_repeats():
    with pytest.raises(rl.InputError, match="shown twice"):
        rl.interleave({"old": [1, 2], "new": ["1", "2"]})


@pytest.mark.parametrize("method", ["optimized", "pairwise-preference"])
def test_slow_methods_make_shorter_pages_for_many_rankers(method):
    rankings = {f"r{number}": range(200) for number in range(100)}
    with pytest.raises(rl.InputError, match="at most 100 items"):
        rl.interleave(rankings, 101, method=method)
