"""The ops. Each has its own rules for shapes, batching, lowering and its reference result."""
