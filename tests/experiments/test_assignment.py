import hashlib
from collections import Counter

import pytest
from scipy import stats

import rankloop as rl
from rankloop.online.experiments import Experiment

USERS = range(6000)


def test_the_hash_is_the_documented_one():
    for user in range(50):
        is_low = hashlib.sha256(f"4:home2:ab{user}".encode()).digest()[0] < 128
        assert rl.assign(user, ["b", "a"], experiment="home") == ("a" if is_low else "b")


def test_shares_are_met_and_experiments_are_independent():
    arms = {"a": 3, "b": 1}
    pairs = Counter(tuple(rl.assign(u, arms, experiment=name) for name in "xy") for u in USERS)
    observed = [pairs[first, second] for first in "ab" for second in "ab"]
    assert stats.chisquare(observed, [len(USERS) * n / 16 for n in (9, 3, 3, 1)]).pvalue > 0.01


def test_more_traffic_keeps_users_and_stage_two_draws_afresh():
    def taking_part(stage, traffic):
        plan = Experiment("x", ["old", "new"], "old", stage=stage, traffic=traffic)
        return set(filter(plan.includes, USERS))

    half = taking_part("interleaving", 0.5)
    assert taking_part("interleaving", 0.2) < half
    assert len(half & taking_part("ab", 0.5)) == pytest.approx(len(USERS) / 4, rel=0.1)


def test_an_experiment_only_moves_forwards_and_is_kept(tmp_path):
    plan = Experiment("../x", ["old", "a", "b"], "old").start().promote(["b"])
    assert {plan.arm(user) for user in range(50)} == {"old", "b"}
    plan.save(tmp_path)
    assert Experiment.load(tmp_path, "../x") == plan
    assert [path.parent.name for path in tmp_path.rglob("*.json")] == ["experiments"]
    with pytest.raises(rl.InputError, match="cannot move"):
        plan.start()
