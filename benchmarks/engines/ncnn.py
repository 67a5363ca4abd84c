"""ncnn with fp16 and bf16 off, and activations fused as its own optimiser does it."""

from collections import Counter

import ncnn
import numpy as np

from benchmarks.engines.graph import Operator, read_graph

_FLOAT32_TAG = bytes(4)


def _convolution(op: Operator, activation: Operator | None) -> tuple[str, str]:
    weight = op.constants[0]
    strides, dilations, (top, left, bottom, right) = op.window()
    groups = op.attributes.get("group", 1)
    settings = (
        f"0={len(weight)} 1={weight.shape[3]} 11={weight.shape[2]} 2={dilations[1]} "
        f"12={dilations[0]} 3={strides[1]} 13={strides[0]} 4={left} 14={top} 15={right} "
        f"16={bottom} 5={len(op.constants) - 1} 6={weight.size} 7={groups}"
    )
    if activation and activation.kind == "Relu":
        settings += " 9=1"
    elif activation:
        settings += " 9=3 -23310=2,{:f},{:f}".format(*activation.constants)
    return "ConvolutionDepthWise" if groups > 1 else "Convolution", settings


def _other(op: Operator) -> tuple[str, str]:
    if op.kind == "MaxPool":
        height, width = op.attributes["kernel_shape"]
        strides, _, (top, left, bottom, right) = op.window()
        window = f"1={width} 11={height} 2={strides[1]} 12={strides[0]}"
        return "Pooling", f"0=0 {window} 3={left} 13={top} 14={right} 15={bottom} 5=1"
    if op.kind == "Gemm":
        return "InnerProduct", f"0={len(op.constants[0])} 1=1 2={op.constants[0].size}"
    return {
        "Add": ("BinaryOp", "0=0"),
        "Flatten": ("Flatten", ""),
        "GlobalAveragePool": ("Pooling", "0=1 4=1"),
        "Relu": ("ReLU", ""),
    }[op.kind]


def _layers(source: str, operators: list[Operator]):
    """Yields kind, settings, inputs, output and constants."""
    yield "Input", "", [], source, []
    pending = list(operators)
    while pending:
        op = pending.pop(0)
        if op.kind == "Conv":
            fuses = pending and pending[0].kind in ("Relu", "Clip")
            activation = pending.pop(0) if fuses else None
            yield *_convolution(op, activation), op.inputs, (activation or op).output, op.constants
        else:
            yield *_other(op), op.inputs, op.output, op.constants


def convert(model, threads):
    source, _, operators = read_graph(model)
    readers = Counter(name for op in operators for name in op.inputs)
    lines, weights, blobs, copies = [], [], 0, {}
    for kind, settings, inputs, output, constants in _layers(source, operators):
        taken = " ".join(copies[name].pop() for name in inputs)
        lines.append(f"{kind} {output} {len(inputs)} 1 {taken} {output} {settings}")
        weights += [_FLOAT32_TAG, *(it.tobytes() for it in constants)] if constants else []
        copies[output] = [output]
        blobs += 1
        if (count := readers[output]) > 1:  # a blob has one reader
            copies[output] = [f"{output}.{i}" for i in range(count)]
            lines.append(f"Split {output}.split 1 {count} {output} {' '.join(copies[output])}")
            blobs += count
    converted = model.with_suffix(".param")
    converted.write_text("\n".join(["7767517", f"{len(lines)} {blobs}", *lines, ""]))
    converted.with_suffix(".weights").write_bytes(b"".join(weights))
    return converted


def load(converted, threads):
    net = ncnn.Net()
    net.opt.num_threads = threads
    net.opt.use_vulkan_compute = False
    net.opt.use_fp16_packed = net.opt.use_fp16_storage = net.opt.use_fp16_arithmetic = False
    net.opt.use_bf16_storage = False
    if net.load_param(str(converted)) or net.load_model(str(converted.with_suffix(".weights"))):
        raise RuntimeError(f"ncnn cannot load {converted}")
    source, target = net.input_names()[0], net.output_names()[0]

    def run_image(image):
        with net.create_extractor() as extractor:
            extractor.input(source, ncnn.Mat(image))
            return np.asarray(extractor.extract(target)[1])

    # ncnn has no batch axis. The images' results are left apart, so that it pays for no copy.
    return lambda x: [run_image(image) for image in x]
