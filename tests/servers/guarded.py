"""A server behind the official Python SDK's own OAuth, whose refresh tokens work once. Arguments: PORT FOLDER.

FOLDER/journal gets a line for each event. FOLDER/rules is JSON, read at each use: lifetime (of an access token),
delay (of the answer to a refresh), void (access tokens so far), forget (refresh tokens), deny (the login).
"""

import json
import secrets
import sys
import time
from pathlib import Path

import anyio
from mcp.server.auth.provider import (
    AccessToken,
    AuthorizationCode,
    AuthorizeError,
    OAuthAuthorizationServerProvider,
    RefreshToken,
    construct_redirect_uri,
)
from mcp.server.auth.settings import AuthSettings, ClientRegistrationOptions, RevocationOptions
from mcp.server.mcpserver import MCPServer
from mcp.shared.auth import OAuthToken

port, folder = int(sys.argv[1]), Path(sys.argv[2])
base = f"http://127.0.0.1:{port}"


def rule(name, default=None):
    return json.loads((folder / "rules").read_text()).get(name, default)


def journal(event, **fields):
    with open(folder / "journal", "a") as file:
        file.write(json.dumps({"event": event, **fields}) + "\n")


class Provider(OAuthAuthorizationServerProvider):
    def __init__(self):
        self.clients, self.codes, self.access, self.refresh = {}, {}, {}, {}

    async def get_client(self, client_id):
        return self.clients.get(client_id)

    async def register_client(self, client_info):
        self.clients[client_info.client_id] = client_info

    async def authorize(self, client, params):
        if rule("deny"):
            raise AuthorizeError("access_denied", "the user said no")
        code = secrets.token_hex(20)
        kept = params.model_dump(exclude={"state"})
        self.codes[code] = AuthorizationCode(code=code, expires_at=time.time() + 60, client_id=client.client_id, **kept)
        return construct_redirect_uri(str(params.redirect_uri), code=code, state=params.state, iss=base)

    async def load_authorization_code(self, client, authorization_code):
        return self.codes.pop(authorization_code, None)

    async def exchange_authorization_code(self, client, authorization_code):
        return self.issue("login", authorization_code)

    async def load_refresh_token(self, client, refresh_token):
        if refresh_token not in self.refresh or rule("forget"):
            return journal("bad refresh")
        return self.refresh.pop(refresh_token)

    async def exchange_refresh_token(self, client, refresh_token, scopes):
        tokens = self.issue("refresh", refresh_token)
        await anyio.sleep(rule("delay", 0))
        return tokens

    async def load_access_token(self, token):
        found = self.access.get(token)
        return None if found is None or token in rule("void", []) else found

    async def revoke_token(self, token):
        journal("revoke", token=token.token)
        self.access.pop(token.token, None)
        self.refresh.pop(token.token, None)

    def issue(self, event, grant):
        access, refresh, lifetime = secrets.token_hex(20), secrets.token_hex(20), rule("lifetime", 3600)
        common = {"client_id": grant.client_id, "scopes": grant.scopes, "resource": grant.resource}
        self.access[access] = AccessToken(token=access, expires_at=int(time.time() + lifetime + 1), **common)
        self.refresh[refresh] = RefreshToken(token=refresh, **common)
        journal(event, access=access, refresh=refresh, resource=grant.resource)
        return OAuthToken(access_token=access, refresh_token=refresh, expires_in=lifetime)


settings = AuthSettings(
    issuer_url=base,
    resource_server_url=f"{base}/mcp",
    validate_token_resource=True,
    required_scopes=["mail"],
    client_registration_options=ClientRegistrationOptions(enabled=True),
    revocation_options=RevocationOptions(enabled=True),
)
server = MCPServer("guarded", auth=settings, auth_server_provider=Provider())


@server.tool()
def send(text: str) -> str:
    journal("call", arguments={"text": text})
    return text


server.run("streamable-http", host="127.0.0.1", port=port)
