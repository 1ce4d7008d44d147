"""Trains a model. Start with run.py, and then read loop.py and step.py."""
