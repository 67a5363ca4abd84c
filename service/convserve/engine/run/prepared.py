"""The engine in the caller's own process."""

import threading
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from convserve import checks
from convserve.checks import Array
from convserve.engine.backend.device import Execution
from convserve.engine.backend.plan import Kernel, Plan
from convserve.engine.devices import checked_device_name, default_cache_dir, open_device
from convserve.engine.lower.lowerer import Lowerer
from convserve.engine.lower.lowering import lower
from convserve.engine.lower.signature import Signature
from convserve.engine.planning.planner import Planner
from convserve.engine.run.call import in_input_order
from convserve.engine.run.handle import Handle, Lease
from convserve.engine.run.outputs import OutputRecycler, copy_results, tensors_of
from convserve.engine.run.resolver import Repeat, Resolver
from convserve.engine.run.worker import Runnable, Worker
from convserve.engine.tune.cache import TuningCache
from convserve.engine.tune.effort import EFFORTS
from convserve.engine.tune.terminal import progress_bar
from convserve.errors import FailedPrecondition, InvalidArgument, invalid
from convserve.ir.tensors import REAL_DTYPES, Tensor, rounded_to
from convserve.model.detections import Detection, Legend, detections
from convserve.model.pipeline import Pipeline, as_pipeline
from convserve.model.precision import TOLERANCES
from convserve.ops.base import Op
from convserve.ops.frame_mapping import Crops, Mappings

_KEPT_SHAPES = 16


def prepare(
    layer: Op | Pipeline,
    device: str = "cpu",
    threads: int | None = None,
    precision: str = "fp32",
    tune: str = "cached",
    algorithm: str | None = None,
) -> "Prepared":
    """A function that runs the layer or pipeline. It plans on the first call at each shape.

    `threads` defaults to all that the process may use. `tune` is off, cached, fast or full.
    """
    checks.one_of("precision", precision, TOLERANCES)
    checks.one_of("tune", tune, ("off", "cached", "fast", "full"))
    return Prepared(as_pipeline(layer), _planner(device, threads), precision, tune, algorithm)


def algorithms(
    layer: Op | Pipeline,
    shape: Sequence[int] | Mapping[str, Sequence[int]],
    device: str = "cpu",
    precision: str = "fp32",
) -> list[str]:
    """The names that `algorithm=` takes for an NCHW input of this shape."""
    pipeline = as_pipeline(layer)
    shapes = [checks.wholes("shape", item) for item in in_input_order(pipeline, shape)]
    graph = lower(pipeline, Signature.of_shapes(pipeline, shapes), precision)
    return _planner(device, None).algorithms(graph)


def _planner(device: str, threads: int | None) -> Planner:
    count = None if threads is None else checks.whole("threads", threads, 1, 1024)
    return _shared_planner(checked_device_name(device), count, default_cache_dir())


@lru_cache(maxsize=16)
def _shared_planner(device: str, threads: int | None, cache_dir: Path) -> Planner:
    """Shared, so that equal layers have one Resource and all use one set of threads."""
    return Planner(open_device(device, threads, cache_dir), TuningCache(cache_dir))


@dataclass(eq=False, kw_only=True)
class _Planned(Handle):
    runnable: Runnable
    recyclers: list[OutputRecycler]


class Prepared:
    """Calls from several threads take turns."""

    def __init__(
        self, pipeline: Pipeline, planner: Planner, precision: str, tune: str, algorithm: str | None
    ) -> None:
        self._pipeline, self._planner = pipeline, planner
        self._tune, self._algorithm = tune, algorithm
        self._lower = Lowerer(pipeline, precision)
        self._worker = Worker(planner.device)
        self._lock = threading.RLock()
        self._resolver = Resolver[_Planned](_KEPT_SHAPES)
        self._last: tuple[Runnable, list[Array], list[Array]] | None = None
        self._legend: Legend | None = None
        self.mappings: Mappings = {}  # where the last call's frames landed

    def __call__(
        self,
        x: ArrayLike | Mapping[str, ArrayLike],
        *,
        layout: str = "nchw",
        dtype: DTypeLike | None = None,
        out: Array | Mapping[str, Array] | None = None,
        crop: Crops | None = None,
        frame_width: int | None = None,
        frame_height: int | None = None,
        weight: ArrayLike | None = None,
        bias: ArrayLike | None = None,
        score: float | None = None,
        classes: Sequence[int | str] | None = None,
    ) -> Any:
        """One array in and out, or dicts by name. The options are those of `Client.run`."""
        plain = crop is None and frame_width is frame_height is None and weight is bias is None
        plain = plain and out is None and score is None and classes is None
        if plain and type(x) is np.ndarray and type(layout) is type(dtype or "") is str:
            description = x.shape, x.dtype, layout, str(dtype or "")
        else:
            description = None
        with self._lock:
            options = self._resolver.recall(description)
            if options is None:
                options = self._options(layout, dtype, out, weight, bias)
                options |= self._framing(
                    crops=crop, frame_widths=frame_width, frame_heights=frame_height
                )
                options |= {"score": score, "classes": classes}
            with self._resolve(x, options, description) as lease:
                handle, call = lease.handle, lease.call
                self.mappings, self._last = call.mappings, None
                if out is None or lease.ends_on_host:
                    outputs = [recycler.take() for recycler in handle.recyclers]
                else:
                    outputs = _given_outputs(out, handle.outputs, call.arrays)
                self._worker.submit(handle.runnable, call.arrays, outputs, False)
            self._last = handle.runnable, call.arrays, outputs
            if lease.ends_on_host:
                results, self._legend = lease.finish(outputs)
                if out is not None:
                    given = _given_outputs(out, tensors_of(results), call.arrays)
                    results = copy_results(results, given)
                outputs = list(results.values())
        if self._pipeline.keeps_type and dtype is None and out is None:
            (source,) = in_input_order(self._pipeline, x)
            if isinstance(source, np.ndarray):  # of a type that no kernel writes, such as float64
                outputs = [rounded_to(it, source.dtype) for it in outputs]
        if len(outputs) == 1:
            return outputs[0]
        return dict(zip(self._pipeline.results, outputs, strict=True))

    def detect(self, x: ArrayLike, **options: Any) -> list[Detection]:
        """A detector's boxes, best first. It takes the options of a call."""
        with self._lock:
            return detections(self(x, **options), self.mappings, self._legend)

    def replay(self, count: int = 1) -> float:
        """The last call's launches again, back to back and without copies. Waits; in seconds.

        Where the device works in the caller's memory, that call's result is written again.
        """
        count = checks.whole("count", count, 0)
        with self._lock:
            return self._last_call()[0].replay(count) if count else 0.0

    def kernel_times(self) -> list[tuple[Kernel, float]]:
        """Repeats the last call, and gives every launch with its seconds."""
        with self._lock:
            execution, arrays, outputs = self._last_call()
            seconds = execution.run(arrays, outputs, timed=True).kernels
        return list(zip(execution.plan.kernels, seconds, strict=True))

    @property
    def plan(self) -> Plan:
        """The last call's Plan: for benchmarks and debugging, and no part of the stable API."""
        return self._last_call()[0].plan

    def _last_call(self) -> tuple[Execution, list[Array], list[Array]]:
        if self._last is None:
            raise FailedPrecondition("there is no call to repeat yet: call it with an input first.")
        runnable, arrays, outputs = self._last
        return runnable.executions[self._worker.context], arrays, outputs

    def _options(
        self,
        layout: str,
        dtype: DTypeLike | None,
        out: Array | Mapping[str, Array] | None,
        weight: ArrayLike | None,
        bias: ArrayLike | None,
    ) -> dict[str, Any]:
        """As `make_call` takes them."""
        dtypes: str | dict[str, str] | None = None
        if isinstance(out, Mapping):
            dtypes = {name: _dtype_name(getattr(it, "dtype", dtype)) for name, it in out.items()}
        elif out is not None or dtype is not None:
            dtypes = _dtype_name(getattr(out, "dtype", dtype))
        return {
            "layout": layout,
            "output_dtype": dtypes,
            "weight": weight,
            "bias": bias,
        }

    def _framing(self, **given: object) -> dict[str, Any]:
        """Each option holds for every frame."""
        frames = list(self._pipeline.image_stages) or [self._pipeline.inputs[0].name]
        return {name: dict.fromkeys(frames, it) for name, it in given.items() if it is not None}

    def _resolve(self, x: Any, options: dict[str, Any], description: Hashable) -> Lease[_Planned]:
        pipeline, algorithm = self._pipeline, self._algorithm
        repeat = Repeat(description, options) if description else None
        found = self._resolver.resolve(None, pipeline, x, options, algorithm, repeat)
        if isinstance(found, Lease):
            return found
        graph = self._lower(found.signature)
        tune = self._tune
        with progress_bar(self._planner.device.info.name, tune in EFFORTS) as progress:
            plan = self._planner.plan(graph, tune, algorithm, progress)
        handle = _Planned(
            owner=None,
            pipeline=pipeline,
            signature=found.signature,
            algorithm=algorithm,
            graph=graph,
            runnable=Runnable(plan),
            recyclers=[OutputRecycler(tensor) for tensor in plan.outputs],
        )
        return Lease(self._resolver.add(handle), found)


def _given_outputs(
    out: Array | Mapping[str, Array], tensors: Mapping[str, Tensor], inputs: list[Array]
) -> list[Array]:
    names = list(tensors)
    named = out if isinstance(out, Mapping) else {names[0]: out}
    if set(named) != set(names):
        raise invalid("the list of arrays in out", list(named), str(names))
    outputs: list[Array] = []
    for name, tensor in tensors.items():
        array, shape, dtype = named[name], tensor.stored_shape, tensor.form.dtype
        if not isinstance(array, np.ndarray) or not array.flags.carray:
            raise InvalidArgument("out must be a writable, C-contiguous NumPy array.")
        if array.shape != shape or array.dtype != dtype:
            raise invalid("out", f"{array.dtype}{list(array.shape)}", f"{dtype}{list(shape)}")
        if any(np.may_share_memory(array, other) for other in (*inputs, *outputs)):
            raise InvalidArgument("out overlaps an input or another output.")
        outputs.append(array)
    return outputs


def _dtype_name(dtype: DTypeLike | None) -> str:
    try:
        return np.dtype("float32" if dtype is None else dtype).name
    except TypeError:
        raise invalid("dtype", dtype, "one of " + ", ".join(REAL_DTYPES)) from None
