"""Made-up search sessions in which what a person wants is hidden.

Each subject has three senses, and the name alone does not say which is meant. A person wants one
sense and one aspect of it at a time, and moves from aspect to aspect in ways that depend on the
sense. They type a few words for that, keep or drop words of their last query, and borrow some from
what they clicked. The engine matches words and knows nothing of senses. People look less the
further down they go, and click what fits. Their interests last from session to session.
"""

import random
from dataclasses import dataclass
from datetime import datetime, timedelta
from typing import Any

import numpy as np
import polars as pl

# The first three words of a sense are those that people think of. Documents use all six.
SUBJECTS = {
    "jaguar": (
        "cat jungle predator rainforest spotted prey",
        "car coupe dealer engine sedan luxury",
        "guitar fender pickup strings fretboard amp",
    ),
    "python": (
        "snake reptile pet terrarium scales constrictor",
        "code programming script library syntax interpreter",
        "monty comedy sketch circus troupe parrot",
    ),
    "mercury": (
        "planet orbit space crater solar probe",
        "metal toxic element thermometer vapour liquid",
        "freddie singer queen rhapsody concert vocals",
    ),
    "java": (
        "island indonesia travel volcano temple jakarta",
        "coffee beans roast espresso brew arabica",
        "jdk compiler class runtime bytecode applet",
    ),
    "bass": (
        "fish lake lure angler bait largemouth",
        "speaker subwoofer audio woofer stereo decibel",
        "choir voice opera baritone aria soloist",
    ),
    "crane": (
        "bird wetland migration heron feathers nest",
        "tower construction lifting hoist boom rigging",
        "origami paper folding crease craft square",
    ),
}
# People type the first word of an aspect. Documents use any.
ASPECTS = (
    "price cost cheap",
    "photos pictures gallery",
    "history origins timeline",
    "guide tutorial basics",
    "news latest update",
    "reviews ratings opinions",
)
_FILLERS = "the best all about your online official top new free home page world complete daily"
_SYLLABLES = "ba do fi ka lu mo ne pa ri so ta ve zu gor lin mar"
_DOCUMENTS_PER_NEED, _SESSIONS_PER_USER, _LONGEST_SESSION = 5, 4, 8


@dataclass(frozen=True)
class _Document:
    sense: int
    aspect: int
    name: str
    title: str
    body: str
    appeal: float


def generate_sessions(sessions: int = 1000, *, results: int = 8, seed: int = 0) -> pl.DataFrame:
    """A flat session log, with so many results for each search. The seed also makes the world."""
    world = _World(seed, results)
    rng, searches = world.rng, list[dict[str, Any]]()
    users = max(sessions // _SESSIONS_PER_USER, 1)
    interests = [rng.sample(range(len(world.senses)), 2) for _ in range(users)]
    for session in range(sessions):
        user, time = rng.randrange(users), datetime(2024, 1, 1) + timedelta(hours=session)
        is_usual = rng.random() < 0.6
        sense = rng.choice(interests[user]) if is_usual else rng.randrange(len(world.senses))
        for search in world.session(sense):
            time += timedelta(seconds=rng.randint(10, 180))
            ids = {"session_id": f"s{session}", "user_id": f"u{user}", "time": time}
            searches.append(ids | {"search_id": f"q{len(searches)}"} | search)
    rows = pl.DataFrame(searches).explode("document", "click_order")
    number = rows["document"]
    return rows.select(
        *("session_id", "user_id", "search_id", "time", "query"),
        position=pl.int_range(pl.len()) % results + 1,
        doc_id="d" + number.cast(pl.String),
        title=pl.Series([document.title for document in world.documents]).gather(number),
        body=pl.Series([document.body for document in world.documents]).gather(number),
        clicked=(pl.col("click_order") > 0).cast(pl.Int8),
        click_order=pl.col("click_order").replace(0, None),
    )


class _World:
    def __init__(self, seed: int, results: int) -> None:
        self.rng, self.noise = random.Random(seed), np.random.default_rng(seed)
        self.results = results
        self.senses = [(name, s.split()) for name, senses in SUBJECTS.items() for s in senses]
        self.aspects = [aspect.split() for aspect in ASPECTS]
        count = len(ASPECTS)
        self.moves = self.noise.dirichlet([0.4] * count, (len(self.senses), count + 1)) + 0.01
        self.documents = [
            self._document(sense, aspect)
            for sense in range(len(self.senses))
            for aspect in range(count)
            for _ in range(_DOCUMENTS_PER_NEED)
        ]
        self.index: dict[str, list[int]] = {}
        for number, document in enumerate(self.documents):
            for word in dict.fromkeys(f"{document.title} {document.body}".split()):
                self.index.setdefault(word, []).append(number)

    def session(self, sense: int) -> list[dict[str, Any]]:
        rng, searches = self.rng, []
        aspect, about = self._next_aspect(sense, len(ASPECTS)), self._naming(sense)
        habit = rng.choices(["best", "free", "online"], k=int(rng.random() < 0.3))
        while True:
            words = [*about, *[self.aspects[aspect][0]] * (rng.random() < 0.85), *habit]
            page = self._page(words)
            turns = self._clicks(page, sense, aspect)
            searches.append({"query": " ".join(words), "document": page, "click_order": turns})
            if len(searches) == _LONGEST_SESSION or (len(searches) > 1 and rng.random() < 0.4):
                return searches
            if rng.random() < 0.05:
                sense = rng.randrange(len(self.senses))
                aspect, about = self._next_aspect(sense, len(ASPECTS)), self._naming(sense)
            elif any(turns):
                aspect = self._next_aspect(sense, aspect)
                about = self._after_click(about, self.documents[page[turns.index(max(turns))]])
            else:
                subject, own = self.senses[sense]
                about = [subject, rng.choice([word for word in own[:3] if word not in about])]

    def _document(self, sense: int, aspect: int) -> _Document:
        rng, (subject, own) = self.rng, self.senses[sense]
        name, fillers = "".join(rng.choices(_SYLLABLES.split(), k=3)), _FILLERS.split()
        title = [subject, *rng.sample(fillers, rng.randint(0, 2))]
        title += rng.sample(own, rng.choice([0, 1, 1, 2, 2]))
        title += rng.sample(self.aspects[aspect], rng.random() < 0.8)
        body = [*rng.sample(own, 2), *rng.sample(self.aspects[aspect], 2), *rng.sample(fillers, 3)]
        rng.shuffle(title)
        rng.shuffle(body)
        appeal = rng.uniform(0.6, 1)
        return _Document(sense, aspect, name, " ".join([name, *title]), " ".join(body), appeal)

    def _naming(self, sense: int) -> list[str]:
        subject, own = self.senses[sense]
        return [subject, *self.rng.choices(own[:3], [4, 2, 1], k=int(self.rng.random() < 0.55))]

    def _after_click(self, about: list[str], last: _Document) -> list[str]:
        """People keep their words, trust the name alone, or take up a name that they just read."""
        return self.rng.choices([about, about[:1], [about[0], last.name]], [4, 5, 1])[0]

    def _next_aspect(self, sense: int, aspect: int) -> int:
        others = [other for other in range(len(ASPECTS)) if other != aspect]
        return self.rng.choices(others, self.moves[sense, aspect, others].tolist())[0]

    def _page(self, words: list[str]) -> list[int]:
        scores = self.noise.gumbel(size=len(self.documents))
        for place, word in enumerate(words):
            scores[self.index.get(word, [])] += 1.5 if place else 6
        return np.argsort(-scores)[: self.results].tolist()

    def _clicks(self, page: list[int], sense: int, aspect: int) -> list[int]:
        """Each result's turn among the clicks. People try the less promising ones first."""
        chances = {}
        for place, number in enumerate(page):
            document = self.documents[number]
            fit = 0.02 if document.sense != sense else 1.0 if document.aspect == aspect else 0.3
            if self.rng.random() < fit * document.appeal / (place + 1) ** 0.4:
                chances[place] = fit + self.rng.gauss(0, 0.3)
        order = sorted(chances, key=chances.__getitem__)
        return [order.index(place) + 1 if place in chances else 0 for place in range(len(page))]
