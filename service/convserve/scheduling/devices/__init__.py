"""Finding devices, opening them, and taking them out of service after a fault."""
