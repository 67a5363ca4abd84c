"""Prometheus's metric families from mappings, whose keys are the labels' values."""

from collections.abc import Iterator, Mapping
from itertools import accumulate
from typing import Any

from prometheus_client.core import (
    CounterMetricFamily,
    GaugeMetricFamily,
    HistogramMetricFamily,
    Metric,
)

from convserve.server.observe.metrics import Histogram


def _labelled(values: Mapping[Any, Any]) -> Iterator[tuple[tuple[str, ...], Any]]:
    for key, value in dict(values).items():
        yield key if isinstance(key, tuple) else (key,), value


def counter(name: str, help: str, labels: str, values: Mapping[Any, float]) -> Metric:
    return _filled(CounterMetricFamily(f"convserve_{name}", help, labels=labels.split()), values)


def gauge(name: str, help: str, labels: str, values: Mapping[Any, float]) -> Metric:
    return _filled(GaugeMetricFamily(f"convserve_{name}", help, labels=labels.split()), values)


def _filled(family: CounterMetricFamily | GaugeMetricFamily, values: Mapping[Any, float]) -> Metric:
    for key, value in _labelled(values):
        family.add_metric(key, value)
    return family


def histogram(name: str, help: str, labels: str, values: Mapping[Any, Histogram]) -> Metric:
    family = HistogramMetricFamily(f"convserve_{name}", help, labels=labels.split())
    for key, it in _labelled(values):
        bounds = [*(repr(float(bound)) for bound in it.bounds), "+Inf"]
        counts = accumulate(it.counts.copy())
        family.add_metric(key, list(zip(bounds, counts, strict=True)), it.total)
    return family
