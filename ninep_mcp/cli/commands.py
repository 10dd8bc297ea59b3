"""Map each command to its module. A command is the function of its name, with a trailing underscore."""

_ALONE = ("agent", "audit", "auth", "bridge", "call", "demo", "relay", "serve", "sql", "token", "view")
_SHARED = {
    "approve": ("approve", "deny"),
    "control": ("calls", "cancel", "doctor", "logs", "restart", "status", "stop"),
    "edit": ("add", "import", "list", "remove"),
    "export": ("exec", "export"),
    "files": ("ls", "read", "write"),
    "mount": ("mount", "umount"),
    "tools": ("complete", "completion", "search", "tools"),
}
COMMANDS = {name: name for name in _ALONE} | {name: module for module, names in _SHARED.items() for name in names}
