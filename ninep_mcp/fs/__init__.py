"""The file tree: a view of the hub, shown as 9P nodes."""
