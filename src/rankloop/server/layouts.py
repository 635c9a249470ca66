"""Features by name are read over twice as fast into a struct that has just those names."""

from typing import Annotated, Any

import msgspec

from rankloop.server.messages import MOST_ITEMS, Cell, Item, RankRequest


def request_shape(names: tuple[str, ...]) -> type[RankRequest]:
    """A `RankRequest` that takes features by name only if each item has exactly `names`."""
    fields = {f"f{number}": name for number, name in enumerate(names)}
    try:
        layout: Any = msgspec.defstruct(
            "Layout",
            [(field, Cell) for field in fields],
            rename=fields,
            forbid_unknown_fields=True,
            gc=False,
        )
    except ValueError:  # A name holds a quote or the like.
        return RankRequest
    features = ("features", layout | list[Cell] | None, None)
    item: Any = msgspec.defstruct("Item", [features], bases=(Item,))
    items = ("items", Annotated[list[item], msgspec.Meta(max_length=MOST_ITEMS)])
    request: Any = msgspec.defstruct("Request", [items], bases=(RankRequest,), kw_only=True)
    return request
