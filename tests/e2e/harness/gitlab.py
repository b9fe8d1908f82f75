"""A strict fake of GitLab's project access tokens."""

import base64
import datetime
import re
import secrets

from .vendor import Vendor

SCOPES = {"api", "read_api", "read_repository", "write_repository", "read_registry"}
PROJECT = ("acme%2Fteam%2Fapp", "31")


class GitLab(Vendor):
    """`master` is a Maintainer of acme/team/app. With `old`, listings ignore their filters."""

    def __init__(self, ca):
        super().__init__(ca)
        self.master, self.master_scopes = "glpat-" + secrets.token_urlsafe(15), ["api"]
        self.tokens, self.old = [], False

    def live(self):
        return [token for token in self.tokens if token["active"]]

    def add(self, name, **members):
        value = "glpat-" + secrets.token_urlsafe(40)
        token = {"id": len(self.tokens) + 1, "name": name, "token": value, "user_id": 9, **members}
        self.tokens.append({**token, "active": True, "revoked": False})
        return self.tokens[-1]

    def answer(self, request):
        route = re.fullmatch(r"/api/v4/projects/([^/]+)/access_tokens(?:/(\d+))?", request.path)
        if not route and request.path != "/api/v4/personal_access_tokens/self":
            sent = request.headers.get("Authorization", "").removeprefix("Bearer ")
            if sent.startswith("Basic "):
                sent = base64.b64decode(sent.removeprefix("Basic ")).decode().partition(":")[2]
            return (200 if sent in [t["token"] for t in self.live()] else 401), {}, {}
        if request.headers["PRIVATE-TOKEN"] != self.master:
            return 401, {}, {"message": "401 Unauthorized"}
        if not route:
            return 200, {}, {"scopes": self.master_scopes, "expires_at": "2031-01-01"}
        if route[1] not in PROJECT:
            return 404, {}, {"message": "404 Project Not Found"}
        if request.method == "DELETE":
            return self._revoke(int(route[2]))
        return self._create(request) if request.method == "POST" else self._list(request.query)

    def _create(self, request):
        body = request.json
        assert request.headers["Content-Type"] == "application/json"
        # The last two are optional, but default to Maintainer and to a year.
        assert set(body) == {"name", "scopes", "access_level", "expires_at"} and body["scopes"]
        assert body["access_level"] in (10, 15, 20, 30, 40)
        assert (
            datetime.date.fromisoformat(body["expires_at"])
            > datetime.datetime.now(datetime.UTC).date()
        )
        if not set(body["scopes"]) <= SCOPES:
            return 400, {}, {"error": "scopes does not have a valid value"}
        return 201, {}, self.add(**body)

    def _list(self, query):
        found = self.tokens
        if not self.old:
            found = self.live() if query.get("state") == "active" else found
            found = [token for token in found if query.get("search", "") in token["name"]]
        size = min(int(query.get("per_page", 20)), 100)
        page = found[(int(query.get("page", 1)) - 1) * size :][:size]
        return 200, {}, [{k: v for k, v in token.items() if k != "token"} for token in page]

    def _revoke(self, number):
        for token in self.live():
            if token["id"] == number:
                token.update(active=False, revoked=True)
                return 204, {}, ""
        return 404, {}, {"message": "404 Not Found"}
