"""Tells cargo gpu what each test does.

It lies above the copy that the tests run in, so pytest loads it without anything being installed.
"""

from __future__ import annotations

import ctypes
import json
import os
import re
import zlib
from typing import TYPE_CHECKING, Any, Callable

import pytest

if TYPE_CHECKING:
    from collections.abc import Generator

ORDERS_VARIABLE = "CARGO_GPU_INTERNAL_PYTEST"
SHIM_VARIABLE = "CARGO_GPU_INTERNAL_SHIM"
SANITIZER_LOG_VARIABLE = "CARGO_GPU_INTERNAL_SANITIZER_LOG"
TEST_VARIABLE = "CARGO_GPU_INTERNAL_WATCH_TEST"

# What CUDA says when memory is allocated while a graph is being captured, and what PyTorch's random
# numbers say ever after.
CAPTURE_ERROR = re.compile(
    "when stream is capturing|error during capture|cudaErrorStreamCapture|outside graph capture"
)
LONGEST_TEXT = 32 << 10


def clean(text: str) -> str:
    return text[-LONGEST_TEXT:].encode(errors="replace").decode()


def skip_reason(report: pytest.TestReport | pytest.CollectReport) -> str:
    if hasattr(report, "wasxfail"):
        return "it is expected to fail"
    reason = report.longrepr[2] if isinstance(report.longrepr, tuple) else report.longreprtext
    return re.sub("^Skipped:? ?", "", reason) or "no reason was given"


class Reporter:
    def __init__(self, orders: dict[str, Any]) -> None:
        self.orders = orders
        self.journal = os.open(orders["journal"], os.O_WRONLY | os.O_APPEND)
        self.shim = os.environ.get(SHIM_VARIABLE)
        self.sanitizer_log = os.environ.get(SANITIZER_LOG_VARIABLE)
        self.tell_shim: Callable[[bytes], None] | None = None
        self.count = 0
        self.test_name = ""
        # Of the test that this process is running. Under xdist, the controller runs none.
        self.reports: list[pytest.TestReport] | None = None
        self.is_unchecked = False

    def write(self, event: str, **fields: object) -> None:
        os.write(self.journal, (json.dumps({"event": event, **fields}) + "\n").encode())

    def log_offset(self) -> int:
        log = self.sanitizer_log
        return os.path.getsize(log) if log and os.path.exists(log) else 0

    def enter_test(self, key: str) -> None:
        if not self.tell_shim and self.shim:
            try:
                self.tell_shim = ctypes.CDLL(self.shim, os.RTLD_NOLOAD).cargoGpuEnterTest
            except OSError:
                pass  # Nothing has used CUDA yet. The watcher will read the variable.
        if self.tell_shim:
            self.tell_shim(key.encode())
        os.environ[TEST_VARIABLE] = key

    def is_selected(self, name: str) -> bool:
        only, filters, skips = (self.orders[key] for key in ("only", "filters", "skips"))
        matches = name.__eq__ if self.orders["is_exact"] else name.__contains__
        if only is not None:
            return clean(name) in only
        return (not filters or any(map(matches, filters))) and not any(map(matches, skips))

    @pytest.hookimpl(trylast=True)
    def pytest_collection_modifyitems(self, items: list[pytest.Item]) -> None:
        items[:] = [item for item in items if self.is_selected(item.nodeid)]

    def pytest_collectreport(self, report: pytest.CollectReport) -> None:
        if report.skipped and self.is_selected(report.nodeid):
            self.write("skipped-file", name=clean(report.nodeid), text=clean(skip_reason(report)))

    @pytest.hookimpl(hookwrapper=True, tryfirst=True)
    def pytest_runtest_protocol(self, item: pytest.Item) -> Generator[None, Any, None]:
        self.count += 1
        key, name = f"{os.getpid()}.{self.count}", clean(item.nodeid)
        self.enter_test(key)
        fixtures, start = list(getattr(item, "fixturenames", [])), self.log_offset()
        self.write("started", key=key, process=os.getpid(), name=name, fixtures=fixtures, at=start)
        self.test_name = name
        self.reports, self.is_unchecked = [], False
        result = yield
        self.enter_test("")
        reports, self.reports = self.reports, None
        # `pytest.exit` and Ctrl-C end a test with no verdict.
        if result.excinfo is None and reports:
            outcome, text = self.outcome(reports)
            seconds = sum(report.duration for report in reports)
            end = self.log_offset()
            self.write("ended", key=key, outcome=outcome, text=clean(text), seconds=seconds, at=end)

    @pytest.hookimpl(hookwrapper=True)
    def pytest_fixture_setup(
        self, fixturedef: pytest.FixtureDef[Any]
    ) -> Generator[None, Any, None]:
        if fixturedef.scope == "function":
            yield
            return
        fixture = {"name": fixturedef.argname, "place": clean(fixturedef.baseid)}
        # It is the same in every process.
        key = f"0.{zlib.crc32(json.dumps(fixture).encode())}"
        outer, start = os.environ.get(TEST_VARIABLE, ""), self.log_offset()
        self.enter_test(key)
        yield
        self.enter_test(outer)
        log, test = {"start": start, "end": self.log_offset()}, self.test_name
        self.write("fixture", key=key, process=os.getpid(), fixture=fixture, test=test, log=log)

    def outcome(self, reports: list[pytest.TestReport]) -> tuple[str, str]:
        for report in reports:
            if report.failed:
                sections = (f"{title}\n{text}" for title, text in report.sections)
                return "failed", "\n".join([report.longreprtext, *sections])
        if self.is_unchecked:
            return "unchecked", ""
        # With subtests there are several, and the test's own is the last.
        calls = [report for report in reports if report.when == "call"]
        if calls and calls[-1].passed:
            return "passed", ""
        skips = [skip_reason(report) for report in reports if report.skipped]
        return "skipped", skips[-1] if skips else "only its fixtures ran"

    @pytest.hookimpl(hookwrapper=True, tryfirst=True)
    def pytest_runtest_makereport(self, item: pytest.Item) -> Generator[None, Any, None]:
        report = (yield).get_result()
        # Without its caching allocator, PyTorch cannot allocate inside a capture.
        if self.sanitizer_log and report.failed and CAPTURE_ERROR.search(report.longreprtext):
            self.is_unchecked = True
            report.outcome, report.longrepr = "skipped", (item.location[0], 0, "not checked")

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        if self.reports is not None:
            self.reports.append(report)

    @pytest.hookimpl(trylast=True)
    def pytest_sessionfinish(self, session: pytest.Session) -> None:
        """Lets the script go on where it is we who have made tests fail, or left them out."""
        selects = any(self.orders[key] for key in ("filters", "skips", "is_rerun"))
        if session.exitstatus == pytest.ExitCode.NO_TESTS_COLLECTED and selects:
            session.exitstatus = 0
        if session.exitstatus == pytest.ExitCode.TESTS_FAILED and self.orders["is_rerun"]:
            session.exitstatus = 0


@pytest.hookimpl(tryfirst=True)
def pytest_configure(config: pytest.Config) -> None:
    # A test may run pytest itself, and expect that to fail.
    if ORDERS_VARIABLE not in os.environ or os.environ.get(TEST_VARIABLE):
        return
    with open(os.environ[ORDERS_VARIABLE], encoding="utf-8") as file:
        reporter = Reporter(json.load(file))
    if reporter.orders["is_rerun"]:
        config.option.maxfail, config.option.xmlpath = 0, None
    junit = getattr(config.option, "xmlpath", None)
    junit = junit and clean(os.path.abspath(os.path.expanduser(os.path.expandvars(junit))))
    reporter.write("session", process=os.getpid(), junit=junit)
    config.pluginmanager.register(reporter, "cargo-gpu")
