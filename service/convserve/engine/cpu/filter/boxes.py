"""How native/filter/strip.h takes an image: in boxes of one channel, or of whole nhwc pixels."""

from convserve.engine.cpu import blocking, timing
from convserve.engine.cpu.runtime.library import Fields
from convserve.engine.cpu.target import Target
from convserve.ir.problems.window import Windowed
from convserve.ir.tensors import ceil_div

_TASK_ITEMS = 1 << 17


def pixel_items(problem: Windowed) -> int:
    return problem.input_shape[1] if problem.src.layout == "nhwc" else 1


def has_one_layout(problem: Windowed) -> bool:
    return problem.src.layout == problem.dst.layout or problem.input_shape[1] == 1


class Boxes:
    """About `items` wide, in whole bands, and at least `least_rows` high where threads allow."""

    def __init__(
        self, problem: Windowed, device: Target, items: int, band: int, least_rows: int = 1
    ) -> None:
        self._problem, self._device = problem, device
        images, channels, height, width = problem.output_shape
        self.pixel = pixel = pixel_items(problem)
        self.columns = blocking.even_part(width, max(items // pixel, 1), device.lanes)
        self.planes = images * channels // pixel
        strips, wanted = ceil_div(width, self.columns), blocking.wanted_tasks(device)
        rows = max(_TASK_ITEMS // (self.columns * pixel), least_rows)
        shares = ceil_div(wanted, self.planes * strips)
        rows = min(rows, max(ceil_div(height, shares), least_rows // device.threads))
        self.rows = blocking.even_part(height, rows, band)
        self.count = strips * ceil_div(height, self.rows)
        together = max(_TASK_ITEMS // (self.rows * self.columns * pixel), 1)
        self._planes_per_task = min(together, ceil_div(self.planes * self.count, wanted))
        self.tasks = self.count * ceil_div(self.planes, self._planes_per_task)

    def __str__(self) -> str:
        return f"boxes of {self.rows}x{self.columns}"

    def fields(self, windows: Fields) -> Fields:
        sizes = {"rows": self.rows, "columns": self.columns, "planes": self._planes_per_task}
        return {**windows, "pixel": self.pixel, **sizes}

    def vectors(self, columns: int, block: int) -> float:
        """In a row of whole blocks. One shorter than a block is read a piece at a time."""
        items = columns * self.pixel
        blocks = ceil_div(items, block) * (self._device.costs.filter_short if items < block else 1)
        return blocks * block / self._device.lanes

    @property
    def input_columns(self) -> int:
        return min(self.columns + self._problem.kernel[1] - 1, self._problem.input_shape[3])

    def seconds(self, cycles: float) -> float:
        """Given those of the two passes on one box."""
        problem, costs = self._problem, self._device.costs
        margins = (problem.pads[1] + problem.pads[3]) * self.pixel * problem.output_shape[2]
        cycles = (cycles + self.rows * costs.filter_row) * self.count + margins * costs.box_gather
        cycles = cycles * self.planes + self.tasks * costs.box_task
        return timing.seconds(
            self._device, cycles + problem.moved_bytes * costs.stencil_byte, self.tasks
        )
