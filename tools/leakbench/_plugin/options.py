"""The part of the plugin that pytest always loads. Without `--leakbench` it only adds options."""

import pytest


def pytest_addoption(parser: pytest.Parser) -> None:
    group = parser.getgroup("leakbench", "memory leaks")
    group.addoption(
        "--leakbench",
        action="store_true",
        help="Run each passing test again, and fail those that keep memory at every run.",
    )
    group.addoption(
        "--leakbench-output",
        metavar="DIR",
        help="Write each test's record here. The default is a new folder in .leakbench/runs.",
    )
    parser.addini(
        "leakbench_allow",
        "Known leaks, one on a line: a pattern for a test's id, or for the FILE:LINE of a cause.",
        type="linelist",
    )
    parser.addini("leakbench_slow", "Seconds from which a test is too slow to repeat.", default="2")


def pytest_configure(config: pytest.Config) -> None:
    config.addinivalue_line(
        "markers",
        "leaks(reason, strict=False): allow a known leak under --leakbench. With strict, the test "
        "fails once it no longer leaks.",
    )
    config.addinivalue_line("markers", "runs_once: never repeat this test under --leakbench.")
    if config.getoption("leakbench"):
        from .protocol import Protocol
        from .summary import Summary

        config.pluginmanager.register(Protocol(config), "leakbench-protocol")
        if not hasattr(config, "workerinput"):  # xdist's workers report to their controller
            config.pluginmanager.register(Summary(config), "leakbench-summary")
