"""Processes that build kernels side by side, and take turns to run them on the card."""

import multiprocessing
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from functools import wraps
from multiprocessing.synchronize import Lock

from convserve.engine.opencl.runtime.execution import OpenClExecution


def _take_turns(card: Lock) -> None:
    def in_turn(method: Callable) -> Callable:
        @wraps(method)
        def call(*arguments: object) -> object:
            with card:
                return method(*arguments)

        return call

    OpenClExecution.run = in_turn(OpenClExecution.run)
    OpenClExecution.replay = in_turn(OpenClExecution.replay)


def turn_taking_pool(jobs: int) -> ProcessPoolExecutor:
    spawn = multiprocessing.get_context("spawn")
    return ProcessPoolExecutor(jobs, spawn, _take_turns, (spawn.Lock(),))
