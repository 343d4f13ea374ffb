"""Whole runs: from data and settings to a model, a history and a folder that holds them."""
