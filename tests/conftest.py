"""Options and reporting for all tests."""

import os

import pytest

from harness import SUITES
from harness.logs import tails
from harness.testbed import Testbed


def pytest_addoption(parser):
    parser.addoption("--no-skips", action="store_true", help="a skipped test fails; the default when CI=true")
    parser.addoption("--suite", choices=SUITES, help="use only this Debian suite: trixie has HTCondor 23.9, forky 25")


def pytest_generate_tests(metafunc):
    if "suite" in metafunc.fixturenames:
        chosen = metafunc.config.getoption("suite")
        # A test names the suites that it applies to with @pytest.mark.suites("forky"), so it need not skip.
        metafunc.parametrize("suite", [chosen] if chosen else SUITES, indirect=True, scope="session")
    if "site" in metafunc.fixturenames or metafunc.definition.get_closest_marker("on_site"):
        # With another parameter, pytest stops the one pool before it boots the other.
        metafunc.parametrize("pool", ["site"], indirect=True, scope="session")


def pytest_configure(config):
    config.addinivalue_line("markers", "on_site: `pool`, and each fixture that builds on it, is the site's pool")
    config.addinivalue_line("markers", "suites(*names): the test applies to these Debian suites only")
    config.addinivalue_line("markers", "usually_on(name): to save time, the test runs on another suite only by --suite")


@pytest.hookimpl(trylast=True)
def pytest_collection_modifyitems(config, items):
    """Group the tests by testbed and suite, so that each boots once."""
    unwanted = [item for item in items if not _applies(item)]
    config.hook.pytest_deselected(items=unwanted)
    items[:] = sorted(filter(_applies, items), key=_testbed)


@pytest.fixture(scope="session")
def suite(request):
    return request.param


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item, call):
    report = yield
    _forbid_skip(item.config, report)
    if report.failed and call.when != "teardown":
        for testbed in {it for it in item.funcargs.values() if isinstance(it, Testbed)}:
            for host in testbed.hosts:
                if text := tails(host, call.duration):
                    report.sections.append((f"logs of {host.name}", text.encode(errors="replace").decode()))
    return report


@pytest.hookimpl(wrapper=True)
def pytest_make_collect_report(collector):
    report = yield
    _forbid_skip(collector.config, report)
    return report


def _forbid_skip(config, report):
    forbidden = config.getoption("no_skips") or os.environ.get("CI") == "true"
    if forbidden and report.skipped and not hasattr(report, "wasxfail"):
        report.outcome = "failed"
        report.longrepr = f"no test may be skipped in this run: {report.longrepr[-1]}"


def _parameter(item, name):
    return item.callspec.params.get(name, "") if hasattr(item, "callspec") else ""


def _testbed(item):
    return "vm" in item.fixturenames, _parameter(item, "suite"), _parameter(item, "pool")


def _applies(item):
    marker = item.get_closest_marker("suites")
    if not marker and not item.config.getoption("suite"):
        marker = item.get_closest_marker("usually_on")
    return marker is None or _parameter(item, "suite") in marker.args
