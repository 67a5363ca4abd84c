"""When and where a call runs: workers, pools, routing, batching and tuning."""
