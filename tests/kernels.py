"""A kernel with v9fs, or a skip."""

import guest
from rig import missing


def boot(series, sockets=()):
    try:
        return guest.start(series, sockets)
    except guest.Unavailable as reason:
        missing(str(reason))
