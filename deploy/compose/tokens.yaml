# Opens the gRPC port to the network, behind bearer tokens.
# Set TOKEN_FILE to the absolute path of a file that user 10001 may read.
services:
  convserve:
    ports: !override
      - 50051:50051
      - 127.0.0.1:9464:9464
    secrets: [tokens]
    environment:
      CONVSERVE_ALLOW_UNAUTHENTICATED: "false"
      CONVSERVE_TOKEN_FILE: /run/secrets/tokens

secrets:
  tokens:
    file: ${TOKEN_FILE:?set it to the path of the token file}
