"""What is registered: versions, leases, the memory budget and the store on disk."""
