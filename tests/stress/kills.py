"""Kills a server during registrations and replacements; nothing may be lost or torn.

python -m tests.stress.kills --kills 200
"""

import argparse
import itertools
import random
import tempfile
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import numpy as np

import convserve as cs
from convserve.errors import NotFound, Unavailable
from tests.support.server import eventually, running_server

CHANNELS = 512  # a megabyte of weights, so that much of a registration is spent on its file
WRITERS = 3


def numbered_layer(number):
    return cs.Conv2d(np.full((CHANNELS, CHANNELS, 1, 1), number, np.float32))


class Writer:
    """Replaces one layer over and over, and now and then registers one under a new name."""

    def __init__(self, prefix):
        self.acknowledged = {}  # each name's layer, by its number
        self.unanswered = None
        self.count = 0
        self._prefix, self._numbers = prefix, itertools.count(1)

    def write_until_killed(self, client):
        for number in self._numbers:
            replace = number % 4 != 0
            name = self._prefix if replace else f"{self._prefix}-{number}"
            self.unanswered = name, number
            try:
                client.register(name, numbered_layer(number), replace=replace)
            except Unavailable:
                return
            self.acknowledged[name] = number
            self.count += 1

    def verify(self, client, tally):
        if self.unanswered:
            name, number = self.unanswered
            landed = stored_number(client, name) == number
            tally["unanswered but stored" if landed else "unanswered and absent"] += 1
            if landed:
                self.acknowledged[name] = number
            assert stored_number(client, name) == self.acknowledged.get(name), f"{name} is wrong"
        for name, number in list(self.acknowledged.items()):
            assert stored_number(client, name) == number, f"{name} lost version {number}"
            if name != self._prefix:
                client.delete(name)
                del self.acknowledged[name]
            elif len(versions := client.versions(name)) > 1:
                client.rollback(name)
                assert stored_number(client, name) < number, f"{name} lost its last"
                client.rollback(name, versions[0].version)
                tally["rolled back"] += 1


def stored_number(client, name):
    try:
        sums = client.run(name, np.ones((1, CHANNELS, 1, 1), np.float32))
    except NotFound:
        return None
    assert sums.min() == sums.max(), f"{name} is torn"
    return sums.max() / CHANNELS


def kill_repeatedly(folder, kills, seed):
    chance, tally, drafts = random.Random(seed), Counter(), set()
    writers = [Writer(f"writer{index}") for index in range(WRITERS)]
    for remaining in range(kills, -1, -1):
        with running_server(folder, "--devices", "cpu") as server:
            assert not server.events("store_file_damaged"), server.log()
            with server.client() as client, ThreadPoolExecutor(WRITERS) as threads:
                for writer in writers:
                    writer.verify(client, tally)
                assert len(client.list()) == sum(len(it.acknowledged) for it in writers)
                if not remaining:
                    break
                before = sum(it.count for it in writers)
                runs = [threads.submit(it.write_until_killed, client) for it in writers]
                eventually(lambda: sum(it.count for it in writers) > before)  # noqa: B023
                time.sleep(chance.uniform(0, 0.1))
                server.kill()
            for run in runs:
                run.result()
            drafts.update(server.data_dir.glob(".draft-*"))
    acknowledged = sum(it.count for it in writers)
    return {"kills": kills, "acknowledged": acknowledged, "cut mid-file": len(drafts), **tally}


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--kills", type=int, default=200)
    parser.add_argument("--seed", type=int, default=1)
    with tempfile.TemporaryDirectory() as folder:
        print("none lost, none torn:", kill_repeatedly(folder, **vars(parser.parse_args())))
