"""What a view may see and call."""
