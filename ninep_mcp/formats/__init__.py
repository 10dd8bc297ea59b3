"""Text and data formats that every layer shares: addresses, file names, JSON and terminal output."""
