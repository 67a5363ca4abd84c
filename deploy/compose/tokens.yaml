# Opens the gRPC port to the network, behind tokens of your own. Set TOKEN_DIR to the absolute
# path of a folder whose file `tokens` group 10001 may read. The folder is mounted, since a
# mounted file would not follow an edit that replaces it.
services:
  convserve:
    ports: !override
      - 50051:50051
    volumes:
      - type: bind
        source: ${TOKEN_DIR:?set it to the folder that holds the file tokens}
        target: /run/tokens
        read_only: true
    environment:
      CONVSERVE_TOKEN_FILE: /run/tokens/tokens
