"""One device's queue of calls, and the workers that run them."""
