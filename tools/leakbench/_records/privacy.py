"""Keeping who, where and secrets out of records, which get pasted in public."""

import functools
import getpass
import json
import os
import re
import socket
import sys
from collections.abc import Callable, Iterable, Sequence
from itertools import pairwise
from pathlib import Path
from typing import Any
from urllib.parse import quote, quote_plus

from .._base.harmless import suppress
from .record import Record

Scrubber = Callable[[str, bool], str]

SECRET = "<secret>"

PLACEHOLDERS = (SECRET, "<user>", "<host>", "~/")
SHORTEST_SECRET = 6

_ANY_HOME = re.compile(
    r"(?:/home|/Users)/[^/\\\s'\"]+"
    # A Windows account may have spaces in its name, and a repr doubles each backslash.
    r"|[A-Za-z]:[/\\]+Users[/\\]+(?:[^/\\\n'\":]{1,40}(?=[/\\])|[^/\\\s'\"]+)"
)
_SECRET_WORD = r"(?:token|secret|passw(?:or)?d|passphrase|credentials?|(?:api|access)[-_]?key)"
_SECRET_NAME = re.compile(
    rf"{_SECRET_WORD}(?![a-z])|(?<![a-z])(?:key|auth|pass|pat|dsn|cookie|webhook)(?![a-z])", re.I
)
# No name gives these away, but nothing else is long and mixes letters with digits so.
_OPAQUE = re.compile(r"(?=.*\d)(?=.*[A-Za-z])[\w+=-]{20,}")
# Where a message or a key may have been cut short.
_CUT = re.compile(r"""$|\.\.\.|…|['";\n]| \(""")
# A password may hold `@` and `/` itself, so it runs to the last `@`. Digits alone are a port.
_URL_LOGIN = re.compile(r"(?<=://)[^/\s:@\[]{0,200}:(?!\d+(?:/|$))(\S{1,500})(?=@)")
_SECRET_SHAPES = re.compile(
    rf"{_URL_LOGIN.pattern}|(?<=://)[^/\s@]{{1,500}}(?=@)"
    # A login that was cut short before its `@`.
    r"|(?<=://)[^/\s:@\[]{0,200}:(?!\d{1,5}\b)[^\s'\"{$%<]{1,500}?(?=\.\.\.|…|$| \()"
    r"|(?<=hooks\.slack\.com/)[\w/]+|(?<=/api/webhooks/)[\w/-]+"
    r"|\b(?:hf_|gh[pousr]_|github_pat_|glpat-|sk-|xox[abps]-)[\w-]*[A-Za-z0-9]{16}[\w-]*"
    r"|\b(?:AKIA|ASIA)[A-Z0-9]{16}\b"
    r"|(?<=Bearer )[\w.+/=-]{12,}"
)
# `token = next(tokens)` is code, so a value without quotes must follow a flag or hold a digit.
_LABELLED_SECRET = re.compile(
    rf"(--[\w-]{{0,40}}{_SECRET_WORD}[= ]+)[^\s'\"-][^\s'\"]*"
    rf"|({_SECRET_WORD}['\"]? ?[=:,] ?['\"])[^\s'\"]{{8,}}(?=['\"])"
    rf"|({_SECRET_WORD}=)(?=[\w+/-]*\d)[\w+/-]{{8,}}"
    rf"|([?&;][\w-]{{0,40}}(?:{_SECRET_WORD}|signature)=)[^\s&;'\"]+",  # in a URL's query
    re.I,
)
# leakbench's own words and numbers, which a user named `cpu` must not change.
_OWN_FIELDS = {
    *("origin", "created", "kind", "backend", "status", "expected", "verdict", "baseline"),
    *("meters", "traces", "results", "evidence", "rule", "exemption", "size", "commit"),
    *("device", "system", "python", "torch", "torch_xla", "cuda", "libc", "leakbench"),
    *("ending", "project_commit", "scenario_hash", "phase", "when", "meter", "unit", "compared"),
}
_CATALOGUE_FIELDS = {"scenario", "summary", "fix", "diff", "source"}
_USERS = ("values", "given")
_KEY = re.compile(r"""\[(['"]).*?\1\]""")
_CODE_FIELDS = ("path", "text", "source", "function", "operator")
_CODE = re.compile(r"^\w+$|[.\[(=:>]")
# Quoted text and paths are data. Elsewhere `test_loader` is code, even to a user named `test`.
_DATA = re.compile(r"""'[^'\n]*'?|"[^"\n]*"?|[/\\][^\s'"]+""")


def scrub(text: str) -> str:
    """`text` without secrets, home folders, the working folder, or this user's and host's names."""
    return scrubber()(text, False)


def without_arguments(text: str) -> str:
    """A holder's path shows dict keys, and a script may have made one from its arguments."""
    parts = {part for argument in sys.argv[1:] for part in (argument, argument.partition("=")[2])}
    # A test runner is given the files of its tests, whose names have all the usual words.
    given = [part for part in parts if len(part) > 3 and not re.search(r"\.py($|::)", part)]

    def hide(key: re.Match[str]) -> str:
        name = key[0][2:-2].rstrip(".…")
        is_given = any(part[:8] in name or (len(name) > 3 and name in part) for part in given)
        return "[<argument>]" if is_given else key[0]

    return _KEY.sub(hide, text)


def scrub_records(records: Iterable[Record]) -> list[Record]:
    """Copies with all free text scrubbed, whichever program or machine wrote it."""
    clean = functools.cache(scrubber())

    def scrubbed(record: Record) -> Record:
        built_in = record["origin"] == "run" and record["file"] is None
        kept = {
            key: value for key, value in record.items() if built_in and key in _CATALOGUE_FIELDS
        }
        return _copy(record, clean, _OWN_FIELDS) | kept  # type: ignore[no-any-return]

    return [scrubbed(record) for record in records]


def _copy(value: Any, clean: Scrubber, own: set[str], name: str = "") -> Any:
    """Not nested: a closure that calls itself is garbage, and would show in a job's trace."""
    if isinstance(value, str):
        is_secret = len(value) >= SHORTEST_SECRET and _SECRET_NAME.search(name)
        return SECRET if is_secret else clean(value, name in _CODE_FIELDS)
    if isinstance(value, list):
        return [_copy(item, clean, own, name) for item in value]
    if isinstance(value, dict):
        return {
            # A user's own setting may have any name, `device` and `source` too.
            key: item if key in own else _copy(item, clean, set() if key in _USERS else own, key)
            for key, item in value.items()
        }
    return value


def scrubber() -> Scrubber:
    """`scrub`, for many texts. In one that is code, a name outside quotes is a variable."""
    spellings = {spelling for secret in _known_secrets() for spelling in _spellings(secret)}
    secrets = sorted(spellings, key=len, reverse=True)
    names = _own_names()
    rules: list[tuple[str | re.Pattern[str], str]] = []
    for find, stand_in in ((Path.cwd, "."), (Path.home, "~")):
        with suppress(OSError, RuntimeError):
            if len(find().parts) > 1:
                rules.append((rf"(?<![\w.]){re.escape(str(find()))}(?![\w-])", stand_in))
    rules += [(_ANY_HOME, "~"), (_SECRET_SHAPES, SECRET), (_LABELLED_SECRET, rf"\1\2\3\4{SECRET}")]
    in_prose = [(_whole_name(name), stand_in) for name, stand_in in names.items()]

    def without_names(data: re.Match[str]) -> str:
        text = data[0]
        for name in sorted(names.keys() - {"root"}, key=len, reverse=True):
            # As in `alice_run1`, `alice2` and `AliceRun`, but not in `malice`.
            part = rf"(?:(?<![A-Za-z<])|(?<=[a-z])(?=[A-Z]))(?i:{re.escape(name)})(?![a-z>])"
            text = re.sub(part, names[name], text)
        return text

    def clean(text: str, is_code: bool) -> str:
        applied = rules if is_code and _CODE.search(text) else [*rules, *in_prose]
        for secret in secrets:
            text = text.replace(secret, SECRET)
        text = _without_pieces(text, secrets)
        for pattern, stand_in in applied:
            text = re.sub(pattern, stand_in, text)
        return _DATA.sub(without_names, text)

    return clean


def _spellings(secret: str) -> set[str]:
    """As it is, and as `repr`, JSON, a URL or a one-line message writes it, once or twice over."""
    found = {secret}
    for _ in range(2):
        for text in list(found):
            found |= {
                repr(text)[1:-1],
                repr(f'"{text}')[2:-1],
                ascii(text)[1:-1],
                json.dumps(text)[1:-1],
            }
    raw = secret.encode(errors="surrogatepass")
    found |= {repr(raw)[2:-1], quote(raw, safe=""), quote_plus(raw), " ".join(secret.split())}
    return {text for text in found if len(text) >= SHORTEST_SECRET}


def _without_pieces(text: str, secrets: Sequence[str]) -> str:
    """Without the start of a secret that was cut short, or the end that follows an ellipsis."""
    for start in {known[:SHORTEST_SECRET] for known in secrets}:
        at = len(text)
        while (at := text.rfind(start, 0, at)) >= 0:
            stop = at + len(start)
            while stop < len(text) and any(
                secret.startswith(text[at : stop + 1]) for secret in secrets
            ):
                stop += 1
            if _CUT.match(text, stop) and not text[at:stop].endswith("://"):
                text = text[:at] + SECRET + text[stop:]
    for secret in (known for known in secrets if known[-SHORTEST_SECRET:] in text):
        for size in range(len(secret), SHORTEST_SECRET - 1, -1):
            for ellipsis in ("...", "…"):
                text = text.replace(ellipsis + secret[-size:], ellipsis + SECRET)
    return text


def _known_secrets() -> set[str]:
    """Values in this process's environment and arguments whose name or look marks them secret."""
    named = [(flag, value) for flag, value in pairwise(sys.argv) if re.fullmatch(r"-[\w-]+", flag)]
    named += [
        (name, value) for name, _, value in (argument.partition("=") for argument in sys.argv)
    ]
    named = [(name, value) for name, value in named if not value.startswith("-")]
    named += os.environ.items()
    urls = [value for _, value in named if re.match(r"[\w+:]+://", value)]
    named += [("password", login[1]) for login in map(_URL_LOGIN.search, urls) if login]
    return {
        value
        for name, value in named
        if len(value) >= SHORTEST_SECRET and (_SECRET_NAME.search(name) or _looks_random(value))
    }


def _looks_random(value: str) -> bool:
    """Unlike `resnet50_imagenet_baseline`, a key has a long stretch without a separator."""
    return bool(_OPAQUE.fullmatch(value)) and max(map(len, re.split("[-_]", value))) >= 12


def _own_names() -> dict[str, str]:
    host = socket.gethostname()
    names = {host: "<host>", host.partition(".")[0]: "<host>"}
    with suppress(OSError, KeyError):
        names[getpass.getuser()] = "<user>"
    return {name: stand_in for name, stand_in in names.items() if name}


def _whole_name(name: str) -> str:
    if name == "root":  # every container's user, and also a common variable: `self.root.children`
        return r"(?<![\w<.])root(?![\w>\[(]|\.\w| ?=)"
    # A note may quote a holder: `runner.outputs[*]` is code, even to a user named `runner`.
    return rf"(?<![\w<])(?<!\w\.){re.escape(name)}(?![\w>\[]|[\w.]*(?:\[| ->))"
