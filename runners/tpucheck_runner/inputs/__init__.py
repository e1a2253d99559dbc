"""Seeded, realistic inputs for a model, derived from its config, processor and signature."""
