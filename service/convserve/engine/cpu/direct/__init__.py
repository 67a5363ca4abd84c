"""Direct convolution, for groups of few input channels."""
