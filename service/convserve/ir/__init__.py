"""The intermediate representation: tensors, and the problems that ops lower to."""
