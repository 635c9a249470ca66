"""`kill -9` under load, with retries: `python -m benchmarks.crashes [ROUNDS]`.

Every other kill waits until a segment is being sealed. After each kill the folder is checked as it
lies, before any server has had a chance to repair it.
"""

import random
import sys
import tempfile
import threading
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from itertools import count
from pathlib import Path

import httpx

import rankloop as rl
from benchmarks.harness import print_table
from benchmarks.live_server import Server
from rankloop.online.events import EventFolder
from rankloop.online.events.database import scratch_database
from rankloop.online.events.folder_log import open_tables

RANKINGS = {name: [f"{name}-{n}" for n in range(10)] for name in ("old", "new")}
SENDERS = 4


class Load:
    """Users who ask for a page and click on it, and send their clicks until those are taken."""

    def __init__(self, url):
        self.url, self.running = url, True
        self.sent, self.acknowledged = Counter(), {}
        self._lock = threading.Lock()

    def run(self, sender):
        chance = random.Random(sender)
        with httpx.Client(base_url=self.url, trust_env=False, verify=False) as http:

            def insist(path, body, events=()):
                while True:
                    with self._lock:
                        self.sent.update(event["event_id"] for event in events)
                    try:
                        return http.post(path, json=body).raise_for_status().json()
                    except (httpx.TransportError, httpx.HTTPStatusError):
                        if self.running is None:
                            raise
                        time.sleep(0.1)

            for number in count():
                if not self.running:
                    return
                asked = {"experiment": "e", "user_id": f"{sender}-{number}", "rankings": RANKINGS}
                page = insist("/v1/interleave", asked)
                search, clicked = page["search_id"], chance.sample(page["items"], 5)
                click = {"kind": "click", "search_id": search}
                events = [
                    click | {"event_id": search + i["id"], "item_id": i["id"]} for i in clicked
                ]
                insist("/v1/events", {"events": events}, events)
                with self._lock:
                    self.acknowledged |= {search + i["id"]: (search, i["team"]) for i in clicked}

    def so_far(self):
        with self._lock:
            return set(self.acknowledged)


def is_sealing(data, since):
    """A draft, or a part whose segment is still there. Older ones are left from an earlier kill."""
    twins = (data / "searches" / f"{live.stem}.parquet" for live in data.glob("live/*.sqlite"))
    for file in (data / "live" / "part.draft", *twins):
        with suppress(FileNotFoundError):
            if file.stat().st_mtime > since:
                return True
    return False


def stored(data):
    """How often each event is in the folder, and each page."""
    with scratch_database() as db:
        open_tables(db, [EventFolder.open(data)])
        queries = ("SELECT event_id FROM events", "SELECT search_id FROM searches")
        return [Counter(key for (key,) in db.rows(sql)) for sql in queries]


def strike(server, load, in_sealing, pause, since):
    before, deadline = len(load.acknowledged), time.monotonic() + 60
    while len(load.acknowledged) < before + 100 and time.monotonic() < deadline:
        time.sleep(0.01)
    time.sleep(pause)
    while in_sealing and not is_sealing(server.data, since) and time.monotonic() < deadline:
        time.sleep(0.0005)
    server.kill()


def crash(data, rounds):
    chance, figures, since = random.Random(0), Counter(), time.time()
    with Server(data, "--segment-mib", 0.1) as server, ThreadPoolExecutor(SENDERS) as pool:
        client, load = rl.Client(server.url), Load(server.url)
        client.create_experiment("e", list(RANKINGS))
        senders = [pool.submit(load.run, sender) for sender in range(SENDERS)]
        try:
            for number in range(rounds):
                strike(server, load, number % 2 == 0, chance.uniform(0, 1), since)
                acknowledged, (events, pages) = load.so_far(), stored(data)
                figures["kills during sealing"] += is_sealing(data, since)
                figures["acknowledged events lost"] += len(acknowledged - events.keys())
                copied = sum(copies > load.sent[key] for key, copies in events.items())
                figures["records copied by the store"] += copied + pages.total() - len(pages)
                since = time.time()
                server.start()
            load.running = False
            for sender in senders:
                sender.result(60)
        finally:
            load.running = None
        counted = client.status()["events"]
        server.stop()
    events, pages = stored(data)
    result = rl.analyze(data)
    [tally] = (comparison.tally for comparison in result.comparisons)
    [orphans] = (check.count for check in result.checks if check.name == "orphans")
    due = Counter(team if search in pages else None for search, team in load.acknowledged.values())
    given = {"old": tally.control_total, "new": tally.treatment_total, None: orphans}
    figures["acknowledged events lost"] += len(load.acknowledged.keys() - events.keys())
    return {
        "kills": rounds,
        "events acknowledged": len(load.acknowledged),
        **figures,
        "events stored again by a retry": events.total() - len(events),
        "events counted twice": counted - len(load.acknowledged),
        "events whose page was lost, reported as orphans": orphans,
        "events miscredited": round(sum(abs(given[team] - due[team]) for team in given)),
    }


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        found = crash(Path(folder), int(sys.argv[1]) if sys.argv[1:] else 20)
    print_table("kill -9 under load", ["", "Count"], [[k, f"{n:,}"] for k, n in found.items()])
