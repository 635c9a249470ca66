"""How much more a document was clicked in training than its neighbours on the page."""

from dataclasses import dataclass

import numpy as np

from rankloop.core.arrays import Floats, Ints
from rankloop.ranking.model.hashing import Hashes
from rankloop.sessions.learning.tallies import Tally, paired, tally
from rankloop.sessions.logs.log import SessionLog

CLICK_SIGNALS = ("clicks on it", "clicks for this query", "clicks after the query before")


@dataclass(frozen=True, eq=False)
class ClickRates:
    lifts: Tally

    def signals(self, log: SessionLog, searches: Ints) -> Floats:
        return self.lifts[_keys(log, searches)]


def count_clicks(log: SessionLog, pages: Ints) -> ClickRates:
    keys = _keys(log, pages)
    is_known, sizes = keys != 0, log.sizes[pages]
    clicks = log.clicks[log.results_of(pages)] > 0
    expected = np.repeat(log.click_counts[pages] / sizes, sizes)
    rows, (distinct, places) = (
        np.nonzero(is_known)[0],
        np.unique(keys[is_known], return_inverse=True),
    )
    lifts = np.log1p(np.bincount(places, clicks[rows])) - np.log1p(
        np.bincount(places, expected[rows])
    )
    recurs = np.bincount(places) > 1
    return ClickRates(tally(distinct[recurs], lifts[recurs]))


def _keys(log: SessionLog, searches: Ints) -> Hashes:
    """A column for each of `CLICK_SIGNALS`, with 0 where there was no query before."""
    documents = log.document_hashes[log.documents_of(searches)]
    owners = np.repeat(searches, log.sizes[searches])
    query, before = (log.query_hashes[log.asked[each]] for each in (owners, owners - 1))
    after = paired(paired(before, before), documents) * (log.places[owners] > 0)
    return np.column_stack((documents, paired(query, documents), after))
