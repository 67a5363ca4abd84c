"""PyTorch in whichever is fastest: plain, channels-last, or frozen with oneDNN's packed weights."""

import warnings

import torch
from torch.nn import functional

from benchmarks.engines.graph import Operator, read_graph
from benchmarks.timing import median_seconds

warnings.filterwarnings("ignore", message=".*torch.jit.*")
torch.set_grad_enabled(False)


def _apply(op: Operator, constants, x, other=None):
    strides, dilations, pads = op.window()
    match op.kind:
        case "Conv":
            groups = op.attributes.get("group", 1)
            return functional.conv2d(x, *constants, strides, pads[:2], dilations, groups)
        case "Relu":
            return x.relu_()
        case "Clip":
            return functional.hardtanh_(x, *map(float, op.constants))
        case "Add":
            return x + other
        case "MaxPool":
            return functional.max_pool2d(x, op.attributes["kernel_shape"], strides, pads[:2])
        case "GlobalAveragePool":
            return functional.adaptive_avg_pool2d(x, 1)
        case "Flatten":
            return x.flatten(1)
        case "Gemm":
            return functional.linear(x, *constants)
    raise NotImplementedError(op.kind)


class _Network(torch.nn.Module):
    def __init__(self, source, operators, layout):
        super().__init__()
        self.source, self.operators, self.layout = source, operators, layout
        self.constants = [
            [self._placed(torch.tensor(it)) for it in op.constants] for op in operators
        ]

    def _placed(self, tensor):
        return tensor.contiguous(memory_format=self.layout) if tensor.dim() == 4 else tensor

    def forward(self, x):
        values = {self.source: self._placed(x)}
        for op, constants in zip(self.operators, self.constants, strict=True):
            values[op.output] = _apply(op, constants, *(values[name] for name in op.inputs))
        return values[self.operators[-1].output].contiguous()


def _load(path):
    network = torch.jit.load(path)
    return torch.jit.optimize_for_inference(network) if path.suffix == ".onednn" else network


def convert(model, threads):
    torch.set_num_threads(threads)
    source, shape, operators = read_graph(model)
    x = torch.randn(shape)
    layouts = {
        ".plain": torch.contiguous_format,
        ".last": torch.channels_last,
        ".onednn": torch.contiguous_format,
    }

    def seconds(suffix):
        network = _Network(source, operators, layouts[suffix]).eval()
        torch.jit.trace(network, x, check_trace=False).save(model.with_suffix(suffix))
        network = _load(model.with_suffix(suffix))
        network(x)  # TorchScript optimises during the first two calls
        return median_seconds(lambda: network(x), 0.01, least=2)

    return model.with_suffix(min(layouts, key=seconds))


def load(converted, threads):
    torch.set_num_threads(threads)
    network = _load(converted)
    return lambda x: network(torch.from_numpy(x)).numpy()
