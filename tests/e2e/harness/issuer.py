"""An OAuth 2 server on the test origin, for tests of the keeper that need something to mint."""

import itertools

from .scopes import API, api_template


class Issuer:
    """`live` holds the tokens that were issued and not revoked. `before(request)` runs ahead of
    each mint, and may return the reply to give instead."""

    def __init__(self, origin):
        self.live, self.before, self._numbers = set(), lambda request: None, itertools.count()
        origin.route("/oauth/token", self._issue)
        origin.route("/oauth/revoke", self._revoke)

    def _issue(self, request):
        if reply := self.before(request):
            return reply
        self.live.add(token := f"minted-token-{next(self._numbers):08}")
        return 200, {}, {"access_token": token, "token_type": "Bearer", "expires_in": 3600}

    def _revoke(self, request):
        self.live.discard(request.form["token"])
        return 200, {}, ""

    @staticmethod
    def add_secret(broker, revocable=True):
        urls = {"token_url": f"{API}/oauth/token"}
        urls.update({"revoke_url": f"{API}/oauth/revoke"} if revocable else {})
        broker.add_secret("client", "client-secret-0123", API, kind="oauth2", client_id="c", **urls)


def minting_template(name, path="/**", **keys):
    return api_template(name, path, secret="client", mint={"scopes": []}, **keys)
