"""The native module's side of the back end: launches, their arguments, and arenas."""
