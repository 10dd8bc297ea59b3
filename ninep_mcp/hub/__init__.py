"""The core that the file tree and the bridge share: the servers, their lists, calls and views."""
