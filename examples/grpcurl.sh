#!/bin/sh
# Registers an edge filter and runs it with grpcurl alone: examples/grpcurl.sh [HOST:PORT]
# The server describes its API by reflection. In JSON, bytes are base64.
set -eu
server=${1:-localhost:50051}

call() { grpcurl -plaintext -d @ "$server" "convserve.v1.ConvService/$1"; }

call RegisterLayer <<JSON
{"registration": {"name": "curl-edges", "pipeline": {
  "inputs": [{"name": "input"}],
  "nodes": [{"name": "conv", "inputs": ["input"], "conv": {
    "weight": {"shape": [1, 1, 3, 3], "values": [-1, 0, 1, -2, 0, 2, -1, 0, 1]}}}],
  "outputs": [{"name": "output", "node": "conv"}]}}}
JSON

# Three rows of five pixels, dark on the left. The result is the bytes 36, 36, 0.
picture=$(printf '\0\0\11\11\11\0\0\11\11\11\0\0\11\11\11' | base64)
call Run <<JSON
{"name": "curl-edges", "output_dtype": "DATA_TYPE_UINT8",
 "inputs": [{"shape": [1, 1, 3, 5], "dtype": "DATA_TYPE_UINT8", "data": "$picture"}]}
JSON
