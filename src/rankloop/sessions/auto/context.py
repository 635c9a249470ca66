"""A session so far in words, and the queries that can be made of them."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import polars as pl

from rankloop.core.arrays import Ints
from rankloop.sessions.logs.log import SessionLog
from rankloop.sessions.logs.text import folded, keys_of

Term = tuple[str, str]
"""What stands between two spaces: its key, and how it was written."""

_MEMORY, _MOST_TERMS, _MOST_CLICKS = 5, 10, 10


@dataclass(frozen=True)
class Context:
    last: str
    hash: np.uint64
    earlier: list[str]
    """Like `last`, keys. The latest comes first."""
    clicked: dict[str, int]
    """The words of the titles clicked lately, the commonest first."""
    terms: list[Term]
    earlier_terms: list[Term]

    def edits(self, words: Sequence[str]) -> dict[str, str]:
        """The last query less a term, or with an earlier term or one of `words`; by key."""
        terms = self.terms
        extras = [term for term in dict.fromkeys(self.earlier_terms) if term not in terms][:5]
        made = [terms[:place] + terms[place + 1 :] for place in range(len(terms))]
        for extra in (*extras, *((word, word) for word in words)):
            made += [[*terms, extra], [*terms[:-1], extra]] if len(terms) > 1 else [[*terms, extra]]
        return {
            " ".join(key for key, _ in edit): " ".join(text for _, text in edit)
            for edit in made
            if edit
        }


def contexts_of(log: SessionLog, searches: Ints) -> Iterator[Context]:
    recent = [log.asked[s - min(log.places[s], _MEMORY) : s + 1][::-1].tolist() for s in searches]
    queries = sorted({query for each in recent for query in each})
    texts = [text.split()[:_MOST_TERMS] for text in folded(log.queries.raw[queries])]
    keys = iter(keys_of(pl.Series([term for each in texts for term in each], dtype=pl.String)))
    terms = {
        query: [(key, text) for text, key in zip(each, keys, strict=False) if key]
        for query, each in zip(queries, texts, strict=True)
    }
    documents, starts = log.clicked
    for search, (last, *earlier) in zip(searches, recent, strict=True):
        clicked = documents[starts[search - len(earlier)] : starts[search + 1]][-_MOST_CLICKS:]
        words = Counter(log.words[word] for word in log.titles.flat(clicked[::-1])[1].tolist())
        yield Context(
            log.keys[last],
            log.query_hashes[last],
            [log.keys[query] for query in earlier],
            dict(words.most_common()),
            terms[last],
            [term for query in earlier for term in terms[query]],
        )
