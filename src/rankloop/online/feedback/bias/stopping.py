"""A check of the position-based model: that one click does not end the search."""

import numpy as np

from rankloop.online.feedback.log import ClickLog

_FEWEST_EXPECTED, _SHARE_OF_EXPECTED = 30, 0.5
STOPPING = (
    "Users here seldom click twice on a page, so they seem to stop at their first click, against "
    "what the correction for position assumes. A better order then brings earlier clicks rather "
    "than more, and an estimate of clicks overstates the gain."
)


def stop_at_a_click(log: ClickLog) -> bool:
    """Whether two clicks share a page far less often than independent positions would.

    Differences among users and among queries only make that more common.
    """
    views = np.maximum(np.bincount(log.positions), 1)
    rates = (np.bincount(log.positions, log.clicked) / views)[log.positions]
    expected = ((np.bincount(log.page_of, rates) ** 2).sum() - rates @ rates) / 2
    clicks = np.bincount(log.page_of, log.clicked)
    found = clicks @ (clicks - 1) / 2
    return bool(expected >= _FEWEST_EXPECTED and found < _SHARE_OF_EXPECTED * expected)
