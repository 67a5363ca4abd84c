#!/bin/sh
# Writes convserve's Go stubs to FOLDER/convservev1; by default, beside this script.
# Needs protoc, protoc-gen-go and protoc-gen-go-grpc on PATH.
set -eu
here=$(cd "$(dirname "$0")" && pwd)
folder=${1:-$here}
proto=$here/../../proto

protoc -I "$proto" "$proto"/convserve/v1/*.proto \
  --go_out="$folder" --go_opt=module=example.com/convserve \
  --go-grpc_out="$folder" --go-grpc_opt=module=example.com/convserve
