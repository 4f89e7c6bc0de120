"""tests/gpu, with a row for each test."""

import sys

import pytest

from benchmarks.gpu.parts import Request, note_machine
from benchmarks.gpu.results import UNFINISHED, Journal


class Recorder:
    """A pytest plugin."""

    def __init__(self, journal: Journal) -> None:
        self._journal = journal

    def pytest_collection_finish(self, session: pytest.Session) -> None:
        for item in session.items:
            self._journal.write(item.name, error=UNFINISHED)

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        name = report.nodeid.partition("::")[2]
        if report.failed:
            print(report.longreprtext)  # pytest prints it only at the end, which may never come.
            crash = getattr(report.longrepr, "reprcrash", None)
            self._journal.write(name, error=(crash.message if crash else report.longreprtext)[:300])
        elif report.when == "call":
            self._journal.write(name, error=None, outcome=report.outcome, seconds=report.duration)


def run(request: Request) -> None:
    note_machine(request)
    arguments = ["tests/gpu", f"--device={request.device}", "--verbose", "--tb=short", "-pno:cacheprovider"]
    status = pytest.main(arguments, plugins=[Recorder(request.journal)])
    sys.exit(0 if status == pytest.ExitCode.TESTS_FAILED else status)  # Failed tests have their rows.
