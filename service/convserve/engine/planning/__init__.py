"""From a Graph to a Plan: each tensor's form, and each problem's algorithm."""
