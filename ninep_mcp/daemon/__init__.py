"""The daemon: wiring, listeners, signals and reload."""
