"""Protobuf to and from the model and its tensors. Both ends of a call use it."""
