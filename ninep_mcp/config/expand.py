"""${auth.KEY}, ${VAR}, ${env:VAR} and ${VAR:-default}. What is put in is never looked at again."""

import errno
import os
import re
from collections.abc import Mapping

from ninep_mcp.config import places, secrets
from ninep_mcp.errors import Error

REFERENCE = re.compile(r"\$\$\{|\$\{([^{}]*)\}")


class Expander:
    def __init__(self, server: str, auth: Mapping[str, str]) -> None:
        self.secrets = set(auth.values())
        self.used_keys: set[str] = set()
        self.values = [auth.get("token")]  # all that goes into the entry
        self._server = server
        self._auth = auth

    def __call__(self, text: str, field: str) -> str:
        return REFERENCE.sub(lambda found: "${" if found[1] is None else self._look_up(found[1], field), text)

    def path(self, text: str, field: str) -> str:
        """For text that may be a path: a leading ~ is the home folder, as no shell is there to do it."""
        if text == "~" or text.startswith("~/"):
            return places.home() + self(text[1:], field)
        return self(text, field)

    def _look_up(self, reference: str, field: str) -> str:
        name, has_default, default = reference.partition(":-")
        if name.startswith("auth."):
            key = name.removeprefix("auth.")
            self.used_keys.add(key)
            value = self._auth.get(key)
            advice = f"run: mcpfs auth {self._server} {'' if key == 'token' else f'--key {key} '}TOKEN"
        else:
            variable = name.removeprefix("env:")
            value = os.environ.get(variable)
            self.secrets.update(secrets.in_value(variable, value or ""))
            advice = "the daemon has the environment that it was started in"
        self.values.append(value)
        if has_default and not value:
            return default
        if value is None:
            raise Error(errno.EINVAL, f"${{{name}}} in {field} is not set; {advice}")
        return value
