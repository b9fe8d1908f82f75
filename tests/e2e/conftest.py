"""The fixtures of the end-to-end tests. docs/testing.md describes them."""

import contextlib
import os

import pytest

pytest.register_assert_rewrite("harness")

from harness import SANITIZED, Authority, Broker, Forge, Origin, scratch  # noqa: E402

ORIGIN_HOSTS = ("api.test", "other.test", "cdn.test")


@pytest.fixture(scope="session")
def ca():
    return Authority()


@pytest.fixture(scope="module")
def forge(ca):
    """The git server at https://forge.test."""
    with Forge(ca) as server:
        yield server


@pytest.fixture(scope="module")
def origin(ca):
    """The scriptable server at https://api.test, other.test and cdn.test."""
    with Origin(ca) as server:
        yield server


@pytest.fixture
def tmp_path():
    """Unlike pytest's own, other users can reach it."""
    return scratch()


@contextlib.contextmanager
def _broker_factory(ca, forge, origin):
    with contextlib.ExitStack() as brokers:

        def make(hosts=None, init=True, start=True, **options):
            known = {forge.host: forge, **dict.fromkeys(ORIGIN_HOSTS, origin)}
            broker = Broker(ca, {**known, **(hosts or {})}, **options)
            brokers.callback(broker.close)
            if init:
                broker.init()
            return broker.start() if init and start else broker

        yield make


@pytest.fixture
def make_broker(ca, forge, origin):
    """make_broker(hosts=, config=, uid=, env=, init=, start=): a broker for this test."""
    with _broker_factory(ca, forge, origin) as make:
        yield make


@pytest.fixture(scope="module")
def make_shared_broker(ca, forge, origin):
    """The same, for fixtures of a whole module."""
    with _broker_factory(ca, forge, origin) as make:
        yield make


@pytest.fixture
def broker(make_broker):
    """A new, empty, running broker."""
    return make_broker()


@pytest.fixture(scope="module")
def shared_broker(make_shared_broker):
    """One running broker for the module."""
    return make_shared_broker()


def _fixtures_of(item, kind):
    return [value for value in getattr(item, "funcargs", {}).values() if isinstance(value, kind)]


@pytest.hookimpl(hookwrapper=True)
def pytest_runtest_call(item):
    """A test sees only its own requests on the servers that it shares with others."""
    for server in _fixtures_of(item, Origin):
        server.forget()
    yield


@pytest.hookimpl(hookwrapper=True)
def pytest_runtest_makereport(item, call):
    """Shows the broker's log beside a failure."""
    report = (yield).get_result()
    if report.failed and call.when == "call":
        for broker in _fixtures_of(item, Broker):
            report.sections.append(("broker log", broker.log()[-6000:]))


def _is_left_out(item):
    if item.get_closest_marker("long") and not os.environ.get("CHIT_TEST_LONG"):
        return True
    return SANITIZED and item.get_closest_marker("release_only")


def pytest_collection_modifyitems(config, items):
    config.hook.pytest_deselected(items=[item for item in items if _is_left_out(item)])
    items[:] = [item for item in items if not _is_left_out(item)]
