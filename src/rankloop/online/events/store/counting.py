"""How much a folder holds."""

from rankloop.online.events.database import scratch_database
from rankloop.online.events.folder import EventFolder
from rankloop.online.events.folder_log import open_tables
from rankloop.online.events.repairs import deduplicate


def count_records(folder: EventFolder) -> dict[str, int]:
    """Searches and events. Further pages of a search, and repeats of an event, add nothing."""
    with scratch_database() as db:
        open_tables(db, [folder])
        counts = {}
        for table, key in (("searches", "search_id"), ("events", "event_id")):
            repeats = deduplicate(db, f"(SELECT {key} FROM {table})", key, key, f"unique_{table}")
            counts[table] = db.count(table) - repeats
        return counts
