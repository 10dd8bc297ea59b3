"""Keep a plain folder in step with a view, for sandboxes that have no socket or mount. It is a client of the tree."""
