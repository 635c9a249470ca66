"""From a model's proposals to what a person may be shown. Every suggestion passes through here."""

import polars as pl

from rankloop.core.arrays import Ints
from rankloop.sessions.learning.parts import Proposals, Suggester
from rankloop.sessions.learning.privacy import Public
from rankloop.sessions.logs.live import LONGEST_SESSION
from rankloop.sessions.logs.log import SessionLog
from rankloop.sessions.logs.text import keys_of


def suggest(
    suggester: Suggester, public: Public, log: SessionLog, searches: Ints, count: int
) -> Proposals:
    """At most `count` for each search. None is private, or the query that was just typed."""
    proposals = suggester.propose(log, searches, count)
    texts = pl.Series([text for each in proposals for text, _ in each], dtype=pl.String)
    keys, shown = iter(keys_of(texts).to_list()), []
    for search, each in zip(searches.tolist(), proposals, strict=True):
        start = search - min(log.places[search], LONGEST_SESSION)
        own = [log.keys[query] for query in log.asked[start : search + 1].tolist()]
        own_words, chosen = set(" ".join(own).split()), dict[str, tuple[str, float]]()
        for (text, score), key in zip(each, keys, strict=False):
            if len(chosen) < count and key != own[-1] and public.allows(key, own_words):
                spelling = public.queries[key][0] if key in public.queries else text
                chosen.setdefault(key, (spelling, score))
        shown.append(list(chosen.values()))
    return shown
