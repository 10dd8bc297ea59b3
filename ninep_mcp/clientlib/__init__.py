"""What every client of the daemon shares: finding the daemon, and making a call. It loads no gevent."""
