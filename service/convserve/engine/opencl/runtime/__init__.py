"""The driver's side of the back end: programs, buffers and queues."""
