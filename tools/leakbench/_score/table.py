"""Detectors' scores as a Markdown table, with what each got wrong."""

from collections.abc import Sequence

from .._report.escape import markdown_table, markdown_text
from .run import Detector, Score

_HEADER = ("Detector", "Leaks found", "False alarms", "No verdict", "Holders named", "Time")


def score_table(detectors: Sequence[Detector], scores: Sequence[Score]) -> str:
    """The leaks in released packages are counted apart."""
    patterns = [it for it in scores if not it.is_released]
    released = [it for it in scores if it.is_released]
    if not (patterns and released):
        return _table(detectors, scores)
    parts = ("Patterns and torch's own bugs", patterns), ("Leaks in released packages", released)
    return "\n\n".join(f"**{title}**\n\n{_table(detectors, own)}" for title, own in parts)


def _table(detectors: Sequence[Detector], scores: Sequence[Score]) -> str:
    rows, details = [], []
    for detector in detectors:
        own = [score for score in scores if score.detector == detector.name]
        if detector.missing:
            rows.append([detector.name, *["skipped"] * (len(_HEADER) - 1)])
        else:
            rows.append([detector.name, *_cells(own)])
        if mistakes := detector.missing or _mistakes(own):
            details.append(f"- **{markdown_text(detector.name)}**: {markdown_text(mistakes)}")
    return "\n".join([markdown_table(_HEADER, rows).rstrip(), "", *details]).rstrip()


def _share(hits: Sequence[bool]) -> str:
    return f"{sum(hits)} of {len(hits)}"


def _cells(scores: Sequence[Score]) -> list[str]:
    seconds = [it.seconds for it in scores if it.seconds is not None]
    stopped = len(scores) - len(seconds)
    time = f"{sum(seconds):.1f} s" + (f", without {stopped} that failed" if stopped else "")
    return [
        _share([it.leaks is True for it in scores if it.truth]),
        _share([it.leaks is True for it in scores if not it.truth]),
        _share([it.leaks is None for it in scores]),
        _share([it.names_holder for it in scores if it.holder]),
        time if seconds else "skipped",
    ]


def _mistakes(scores: Sequence[Score]) -> str:
    groups: dict[str, list[str]] = {}
    for score in scores:
        name = score.scenario if score.truth else f"{score.scenario} ({score.variant})"
        if score.leaks is None:
            groups.setdefault(f"no verdict ({score.error or 'inconclusive'}) on", []).append(name)
        elif score.leaks != score.truth:
            groups.setdefault("missed" if score.truth else "false alarm on", []).append(name)
    return "; ".join(f"{what} {', '.join(names)}" for what, names in sorted(groups.items()))
