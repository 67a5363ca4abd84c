"""What callers reach: listeners, the gate, and the handlers of each service."""
