"""Detectors' answers as a Markdown table, with what each got wrong."""

from collections.abc import Sequence

from .._report.escape import markdown_table, markdown_text
from .run import Detector, Reply

_HEADER = ("Detector", "Leaks found", "False alarms", "No verdict", "Holders named", "Time")


def score_table(detectors: Sequence[Detector], answers: Sequence[Reply]) -> str:
    """The leaks in released packages are counted apart."""
    patterns = [it for it in answers if not it.is_released]
    released = [it for it in answers if it.is_released]
    if not (patterns and released):
        return _table(detectors, answers)
    parts = ("Patterns and torch's own bugs", patterns), ("Leaks in released packages", released)
    return "\n\n".join(f"**{title}**\n\n{_table(detectors, own)}" for title, own in parts)


def _table(detectors: Sequence[Detector], answers: Sequence[Reply]) -> str:
    rows, details = [], []
    for detector in detectors:
        own = [answer for answer in answers if answer.detector == detector.name]
        if detector.missing:
            rows.append([detector.name, *["skipped"] * (len(_HEADER) - 1)])
        else:
            rows.append([detector.name, *_cells(own)])
        if mistakes := detector.missing or _mistakes(own):
            details.append(f"- **{markdown_text(detector.name)}**: {markdown_text(mistakes)}")
    return "\n".join([markdown_table(_HEADER, rows).rstrip(), "", *details]).rstrip()


def _share(hits: Sequence[bool]) -> str:
    return f"{sum(hits)} of {len(hits)}"


def _cells(answers: Sequence[Reply]) -> list[str]:
    seconds = [it.seconds for it in answers if it.seconds is not None]
    stopped = len(answers) - len(seconds)
    time = f"{sum(seconds):.1f} s" + (f", without {stopped} that failed" if stopped else "")
    return [
        _share([it.leaks is True for it in answers if it.truth]),
        _share([it.leaks is True for it in answers if not it.truth]),
        _share([it.leaks is None for it in answers]),
        _share([it.names_holder for it in answers if it.holder]),
        time if seconds else "skipped",
    ]


def _mistakes(answers: Sequence[Reply]) -> str:
    groups: dict[str, list[str]] = {}
    for answer in answers:
        name = answer.scenario if answer.truth else f"{answer.scenario} ({answer.variant})"
        if answer.leaks is None:
            groups.setdefault(f"no verdict ({answer.error or 'inconclusive'}) on", []).append(name)
        elif answer.leaks != answer.truth:
            groups.setdefault("missed" if answer.truth else "false alarm on", []).append(name)
    return "; ".join(f"{what} {', '.join(names)}" for what, names in sorted(groups.items()))
