"""What `tpucheck exec` does inside the user's own Python processes."""
