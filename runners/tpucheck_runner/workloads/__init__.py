"""A case is one workload and variant of one model: what is computed, and from which inputs."""
