"""Calls as records: their state, their results, and how long they are kept."""
