"""Finds the module and the operator at which a failing cell goes wrong."""
