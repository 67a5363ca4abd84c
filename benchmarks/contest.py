"""What the benchmarks beside the CPU peers have in common."""

import argparse
import sys
from collections.abc import Mapping, Sequence
from functools import partial
from pathlib import Path

from benchmarks import machine
from benchmarks.engines import PEERS, installed_version
from benchmarks.engines.process import EngineProcess
from benchmarks.timing import interleaved


def parser(description: str) -> argparse.ArgumentParser:
    options = argparse.ArgumentParser(description=description)
    options.add_argument("--threads", type=int, nargs="+", default=[1, 2])
    options.add_argument("--peers", nargs="*", choices=PEERS, default=PEERS)
    options.add_argument("--rounds", type=int, default=5, help="turns that each engine gets")
    options.add_argument("--json", type=Path, help="write the results here too")
    return options


def setting(wanted: Sequence[str]) -> dict:
    """The hardware and the installed peers' versions. Says which peers are missing."""
    versions = {peer: installed_version(peer) for peer in wanted}
    if missing := [peer for peer, version in versions.items() if version is None]:
        print(
            f"Not installed, so not compared: {', '.join(missing)}. See docs/cpu-speed.md.",
            file=sys.stderr,
        )
    peers = {peer: version for peer, version in versions.items() if version}
    if not peers:
        raise SystemExit("There is no peer to compare with.")
    print(f"{machine.describe()}; " + ", ".join(f"{name} {it}" for name, it in peers.items()))
    return {"machine": machine.describe(), "peers": peers}


def race(processes: Sequence[EngineProcess], rounds: int, seconds: float) -> dict[str, float]:
    """Seconds a call, for engines that have loaded their model."""
    return interleaved({it.engine: partial(it.ask, "time", seconds) for it in processes}, rounds)


def best_peer(seconds: Mapping[str, float]) -> str:
    return min((name for name in seconds if name in PEERS), key=seconds.__getitem__)
