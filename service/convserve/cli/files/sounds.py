"""WAV files as arrays of samples from -1 to 1, and back."""

import io
from pathlib import Path
from typing import NamedTuple

import numpy as np
import soundfile

from convserve.checks import Array
from convserve.cli.files.access import handling
from convserve.errors import InvalidArgument, shown


class Sound(NamedTuple):
    samples: Array  # [channels, samples]
    rate: int
    encoding: str  # as libsndfile names it, such as PCM_16


def is_sound(path: Path) -> bool:
    return path.suffix.lower() == ".wav"


def read_sound(path: Path) -> Sound:
    with (
        handling("read", path, soundfile.SoundFileError),
        path.open("rb") as opened,
        soundfile.SoundFile(opened) as file,
    ):
        samples = file.read(file.frames, "float32", always_2d=True)
        sound = Sound(np.ascontiguousarray(samples.T), file.samplerate, file.subtype)
    if not samples.size:
        raise InvalidArgument(f"{shown(str(path))} holds no samples.")
    return sound


def write_sound(path: Path, samples: Array, source: Sound) -> list[str]:
    """Writes [channels, samples] at the source's rate and depth, and returns notes."""
    encoded, notes = io.BytesIO(), []
    if source.encoding not in ("FLOAT", "DOUBLE") and (peak := np.abs(samples).max()) > 1:
        notes.append(f"the result peaks at {peak:.3g} times full scale, and was clipped.")
        samples = samples.clip(-1, 1)
    with handling("write", path, soundfile.SoundFileError):
        soundfile.write(encoded, samples.T, source.rate, source.encoding, format="WAV")
        path.write_bytes(encoded.getbuffer())
    return notes
