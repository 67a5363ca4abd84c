"""Clients of a convserve server. They load neither OpenCL nor the native kernels."""

from convserve.client.asynchronous import AsyncClient
from convserve.client.blocking import Client
from convserve.client.streams import Frame
from convserve.model.detections import Detection

__all__ = ["AsyncClient", "Client", "Detection", "Frame"]
