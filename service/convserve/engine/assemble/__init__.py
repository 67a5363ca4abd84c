"""From chosen algorithms to a Plan: packed weights, and a place for every tensor."""
