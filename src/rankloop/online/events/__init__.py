"""The event log: what was shown, what users did, and the folder that keeps both."""

from rankloop.online.events.folder import EVENTS, SEARCHES, EventFolder
from rankloop.online.events.records import Event, Search
from rankloop.online.events.writer import EventWriter

__all__ = ["EVENTS", "SEARCHES", "Event", "EventFolder", "EventWriter", "Search"]
