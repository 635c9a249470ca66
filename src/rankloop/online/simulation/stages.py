"""Send simulated users through a stage."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from rankloop.core.arrays import Ints
from rankloop.core.progress import track
from rankloop.online.experiments import Experiment
from rankloop.online.simulation.catalogue import Catalogue
from rankloop.online.simulation.log import Cohort, Recorder, name_users
from rankloop.online.simulation.merging import merge_pages
from rankloop.online.simulation.totals import Adder, Totals, ab_totals, credit_totals, joined
from rankloop.online.simulation.users import (
    PAGE,
    USER_MODELS,
    Behaviour,
    Visits,
    batches_of_visits,
    browse,
)


@dataclass(frozen=True)
class Crowd:
    """Some users. They are the same people, with the same luck, whatever they are shown."""

    catalogue: Catalogue
    user_model: str
    users: int
    days: int
    name: str
    """The start of their ids, and their seed."""

    def visits(self) -> Iterator[Visits]:
        rng = np.random.default_rng(list(self.name.encode()))
        return batches_of_visits(self.users, self.days, self.catalogue.queries, rng)

    def cohorts(self, title: str, first_day: int = 0) -> Iterator[Cohort]:
        first_user = 1
        with track(title, self.users) as advance:
            for visits in self.visits():
                yield name_users(visits, f"{self.name}-", first_user, first_day)
                first_user += visits.users
                advance(visits.users)

    def browse(self, visits: Visits, rows: Ints) -> Behaviour:
        return browse(visits, rows, self.catalogue.appeal, USER_MODELS[self.user_model])


def run_interleaving(crowd: Crowd, rankers: Sequence[str], method: str, log: Recorder) -> Totals:
    totals = []
    for cohort in crowd.cohorts("Simulating interleaving"):
        visits, seeds = cohort.visits, cohort.search_ids.to_list()
        pages = merge_pages(crowd.catalogue, rankers, method, visits.query, seeds)
        did = crowd.browse(visits, pages.rows)
        log.interleaved(cohort, pages, did)
        totals.append(credit_totals(Adder(visits), did, pages))
    return joined(totals)


def run_ab(crowd: Crowd, experiment: Experiment, first_day: int, log: Recorder) -> None:
    for cohort in crowd.cohorts("Simulating the A/B test", first_day):
        visits = cohort.visits
        variants = [experiment.arm(user_id) for user_id in cohort.user_ids]
        arm_of_search = np.array([experiment.arms.index(name) for name in variants])[visits.user]
        rows = np.empty((len(visits.user), PAGE), int)
        for number, name in enumerate(experiment.arms):
            in_arm = arm_of_search == number
            rows[in_arm] = crowd.catalogue.pages(name, visits.query[in_arm])
        log.split(cohort, variants, rows, crowd.browse(visits, rows))


def show_everyone(crowd: Crowd, ranker: str) -> Totals:
    """What no real test can do: every user meets each ranker, as if for the first time."""
    return joined(
        [
            ab_totals(
                Adder(visits), crowd.browse(visits, crowd.catalogue.pages(ranker, visits.query))
            )
            for visits in crowd.visits()
        ]
    )
