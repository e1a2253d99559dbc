"""The float64 reference, and the yardsticks: what correct TPU arithmetic gives, on the CPU."""
