"""A case on several ranks: their group, and how a model is spread over it."""
