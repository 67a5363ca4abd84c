"""Sends every RPC, and the store reader, damaged input. Only clean errors may come back.

python -m tests.stress.fuzz --cases 20000 --seed 1

The server inherits the environment, so a sanitised build is chosen there.
"""

import argparse
import copy
import io
import math
import random
import tempfile
from collections import Counter

import grpc
from google.protobuf.message_factory import GetMessageClass

from convserve.catalog.layer_file import Content
from convserve.model.description import content_hash
from convserve.model.options import LayerOptions
from convserve.v1 import service_pb2 as pb
from convserve.v1 import tensor_pb2
from convserve.wire.layers import encode_registration
from tests.stress.mutations import Mutator
from tests.stress.specimens import FRAME_SHAPE, SHAPE, SPECIMENS
from tests.support.filters import assert_result, small_input, small_layer
from tests.support.server import PATIENCE, rpc_methods, running_server

# Tight limits, so that a case which is merely large is refused and not run.
FLAGS = (
    *("--max-output-bytes", "4M", "--max-workspace-bytes", "32M", "--max-operations", "1e8"),
    *("--max-model-bytes", "4M", "--memory-budget", "256M"),
)
CLEAN = {
    *("OK", "INVALID_ARGUMENT", "NOT_FOUND", "ALREADY_EXISTS", "RESOURCE_EXHAUSTED"),
    *("FAILED_PRECONDITION", "OUT_OF_RANGE", "UNIMPLEMENTED", "DATA_LOSS"),
}
WORDS = [
    *SPECIMENS,
    *("mutant", "x", "n0", "n1", "n2", "cpu", "auto", "gemm", "winograd", "fastest"),
    *("FP32", "UINT8", "BYTES", "1"),
]
OURS = "/convserve.v1.ConvService/"
ITEM_BYTES = {
    tensor_pb2.DATA_TYPE_FLOAT16: 2,
    tensor_pb2.DATA_TYPE_UINT8: 1,
    tensor_pb2.DATA_TYPE_UINT16: 2,
}


def _encoded(content):
    content.write(file := io.BytesIO())
    return file.getvalue()


class Fuzzer:
    def __init__(self, server, channel, seed):
        self.server, self.channel = server, channel
        self.chance = random.Random(seed)
        self.mutate = Mutator(self.chance, WORDS)
        self.methods = rpc_methods(channel)
        self.outcomes = Counter()

    def case(self, index):
        """Registrations, calls and files reach the kernels, so they get most of the turns."""
        name = self.chance.choice(list(SPECIMENS))
        paths = sorted(self.methods)
        if index % 4 == 0:
            self.any_method(paths[index // 4 % len(paths)], name)
        else:
            (self.registration, self.call, self.store_file)[index % 4 - 1](name)

    def registration(self, name):
        parts = list(encode_registration("mutant", SPECIMENS[name], LayerOptions(), True))
        graph = parts[0].registration.pipeline
        self.damage(self.chance.choice([*graph.nodes, *graph.nodes, *parts, graph]))
        if self.send(OURS + "RegisterLayer", parts) == "OK":
            self.send(OURS + "Run", [self.run_request(name, "mutant")])
            self.send(OURS + "GetLayer", [pb.GetLayerRequest(name="mutant")])

    def call(self, name):
        request = self.run_request(name, name)
        self.damage(self.chance.choice([request, request.inputs[0]]))
        if self.chance.random() < 0.8:
            for tensor in (*request.inputs, request.weight, request.bias):
                self.fill(tensor)
        self.send(OURS + "Run", [request])

    def store_file(self, name):
        """Half of the files have a hash that matches their damage, and so get further."""
        content = Content.of(SPECIMENS[name], LayerOptions())
        if self.chance.random() < 0.5:
            data = self.mutate.bytes(_encoded(content))
        else:
            self.mutate.json(description := copy.deepcopy(content.description))
            digest = content_hash(description, content.arrays)
            data = _encoded(Content(description, content.arrays, digest, content.metadata))
        self.send(OURS + "DeleteLayer", [pb.DeleteLayerRequest(name="file")], tally=False)
        (draft := self.server.data_dir / "draft").write_bytes(data)
        draft.rename(self.server.data_dir / "file.safetensors")
        self.outcomes[
            "store", self.send(OURS + "Run", [self.run_request(name, "file")], False)
        ] += 1

    def any_method(self, path, name):
        method = self.methods[path]
        count = self.chance.randrange(4) if method.client_streaming else 1
        requests = [self.sound_request(method, name) for _ in range(count)]
        for request in requests:
            self.damage(request)
        self.send(path, requests)
        if method.name == "DeleteLayer":
            self.register_specimens()

    def sound_request(self, method, name):
        request = GetMessageClass(method.input_type)()
        fields = method.input_type.fields_by_name
        for field in set(fields) & {"name", "model_name"}:
            setattr(request, field, name)
        if "run" in fields:
            request.run.ParseFromString(self.run_request(name, name).SerializeToString())
        if "shapes" in fields:
            request.shapes.add().inputs.add(shape=SHAPE)
        if "raw_input_contents" in fields:
            request.inputs.add(name="x", datatype="FP32", shape=SHAPE)
            request.raw_input_contents.append(bytes(4 * math.prod(SHAPE)))
        return request

    def run_request(self, specimen, name):
        request = pb.RunRequest(name=name)
        if specimen == "camera":
            tensor = request.inputs.add(shape=FRAME_SHAPE, dtype=tensor_pb2.DATA_TYPE_UINT8)
            tensor.frame.crop.CopyFrom(tensor_pb2.Box(x=1, y=1, width=5, height=4))
        else:
            tensor = request.inputs.add(shape=SHAPE)
        self.fill(tensor)
        return request

    def fill(self, tensor):
        size = math.prod(tensor.shape) * ITEM_BYTES.get(tensor.dtype, 4)
        if tensor.shape and 0 < size < 1 << 20:
            tensor.data = self.chance.randbytes(size)

    def damage(self, message):
        for _ in range(self.chance.choice([1, 1, 2, 4])):
            self.mutate.message(message)

    def send(self, path, messages, tally=True):
        payloads = [message.SerializeToString() for message in messages]
        if tally and self.chance.random() < 0.05:
            payloads = [self.mutate.bytes(payload) for payload in payloads]
        call = self.channel.stream_stream(path)(iter(payloads), timeout=PATIENCE)
        try:
            for _ in call:
                if path.endswith("/Watch"):  # which never ends
                    call.cancel()
                    break
            code = "OK"
        except grpc.RpcError:
            code = call.code().name
        assert code in CLEAN, f"{path}: {code} {call.details()}\n{str(messages)[:3000]}"
        self.outcomes[path, code] += tally
        return code

    def register_specimens(self):
        with self.server.client() as client:
            for name in SPECIMENS.keys() - {it.name for it in client.list()}:
                client.register(name, SPECIMENS[name])


def fuzz(server, cases, seed):
    """How often each method, and the store, gave each status."""
    options = [("grpc.max_receive_message_length", -1)]
    with grpc.insecure_channel(server.address, options) as channel, server.client() as client:
        fuzzer = Fuzzer(server, channel, seed)
        fuzzer.register_specimens()
        client.register("canary", small_layer())
        for index in range(cases):
            try:
                fuzzer.case(index)
            except AssertionError as error:
                raise AssertionError(f"case {index}: {error}\n{server.log()[-4000:]}") from None
        assert_result(client.run("canary", small_input()), small_layer(), small_input())
    assert server.stop() == 0, server.log()[-4000:]
    return +fuzzer.outcomes


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cases", type=int, default=20_000)
    parser.add_argument("--seed", type=int, default=1)
    with tempfile.TemporaryDirectory() as folder, running_server(folder, *FLAGS) as server:
        outcomes = fuzz(server, **vars(parser.parse_args()))
    for (path, code), count in sorted(outcomes.items()):
        print(f"{count:7} {code:20} {path}")
