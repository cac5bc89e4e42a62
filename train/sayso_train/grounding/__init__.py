"""Trains the graphs that ground spatial phrases."""
