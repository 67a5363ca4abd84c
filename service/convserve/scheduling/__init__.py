"""When and where a call runs: dispatch to a device, queues, batching and tuning."""
