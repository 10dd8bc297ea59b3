"""The mcpfs command: the only place that prints or exits.

Most of the time of mcpfs call goes on imports. So the modules that it needs do without typing, json, socket and the
option parser, or import them where they are used; a test checks that.
"""
