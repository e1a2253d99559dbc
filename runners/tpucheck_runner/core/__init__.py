"""What every other package builds on: messages, tensors, and a model's objects."""
