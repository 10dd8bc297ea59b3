"""What every door to the servers shares: the pool, catalogues, calls and views."""
