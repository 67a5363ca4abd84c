"""Messages generated from proto/convserve/v1 by scripts/generate_protos.py."""
