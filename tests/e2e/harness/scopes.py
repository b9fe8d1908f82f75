"""Small templates for the test origin, and a reply that never ends."""

import http.client
import time

API = "https://api.test"
API_KEY = "api-master-0123456789abcdef"


def api_template(name, path="/**", **keys):
    """A template that may GET `path` on the test origin with the secret `api`."""
    allow = [{"http": "GET", "path": path}]
    return {"name": name, "secret": "api", "origin": API, "allow": allow, **keys}


def with_api(broker, *templates):
    """Adds the secret `api` and these templates, and returns the broker."""
    broker.add_secret("api", API_KEY, API)
    broker.apply(*templates)
    return broker


class Stream:
    """A transfer through a task's proxy that goes on until somebody cuts it."""

    def __init__(self, origin, task, token=None):
        self.sent = 0  # ticks that have left the origin
        origin.route("/stream", lambda request: (200, {}, self._ticks()))
        self.connection = task.connect("api.test")
        headers = {"Authorization": f"Bearer {token}"} if token else {}
        self.connection.request("GET", "/stream", headers=headers)
        self.response = self.connection.getresponse()
        assert self.flows()

    def _ticks(self):
        for _ in range(3000):
            self.sent += 1
            yield b"tick\n"
            time.sleep(0.02)

    def flows(self, ticks=1):
        return all(self.response.readline() == b"tick\n" for _ in range(ticks))

    def was_cut(self):
        """Reads to the end; true if that end does not look like a whole reply's."""
        with self.connection:
            try:
                self.response.read()
            except (http.client.IncompleteRead, OSError):
                return True
        return False
