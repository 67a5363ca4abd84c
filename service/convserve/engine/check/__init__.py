"""Running one algorithm on made-up data, against the float64 reference."""
