"""What `make` runs to fill its environments, with a torch that suits this machine."""

from __future__ import annotations  # so that an old Python gets as far as being refused

import argparse
import json
import platform
import subprocess
import sys
import tempfile
import urllib.request
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

if sys.version_info < (3, 10):  # noqa: UP036
    sys.exit("leakbench needs Python 3.10 or later: try `make PYTHON=python3.12`")

from leakbench._base import versions
from leakbench._base.units import MIB, format_bytes
from leakbench._envs.builder import Builder, installed_versions, offered_torch

LARGE_DOWNLOAD = 100 * MIB
# While this file is there, .venv also sees the packages of the Python that ran `make`.
BORROWED = Path(f".venv/lib/python{versions.THIS_PYTHON}{'t' * ('t' in sys.abiflags)}")
BORROWED /= "site-packages/your-packages.pth"


def say(text: str) -> None:
    print(text, flush=True)


def make_venv(folder: str) -> Builder:
    builder = Builder(Path(folder), shows_output=True)
    if not builder.has_pip:
        builder.create()
    builder.install("--quiet", "pip>=25.3")  # an older one downloads every wheel in a dry run too
    return builder


def installed_torch(python: str) -> str | None:
    """Its version, if leakbench supports it."""
    version = installed_versions(python, "torch").get("torch", "")
    return version if versions.numbers(version) >= versions.OLDEST_TORCH else None


def choose_torch(python: str, given: str, pinned: bool) -> str:
    """Unless pinned, a torch that is here already; else the release given; else the pin."""
    if not (given or pinned) and (kept := installed_torch(python)):
        return kept
    BORROWED.unlink(missing_ok=True)
    theirs = installed_torch(sys.executable) if BORROWED.parent.is_dir() and not pinned else None
    if theirs and given in ("", theirs, theirs.partition("+")[0]):
        folders = [
            entry for entry in sys.path if Path(entry).name in ("site-packages", "dist-packages")
        ]
        folders.insert(0, str(Path(__file__).resolve().parent))  # before any leakbench of theirs
        BORROWED.write_text(
            "".join(f"import site; site.addsitedir({entry!a})\n" for entry in folders)
        )
        say(f"Using the torch {theirs} of {sys.executable}, whose packages stay as they are.")
        return theirs
    return given or nearest_to_pin()


def nearest_to_pin() -> str:
    offered = offered_torch()
    if not offered:
        return versions.TORCH  # pip will name the cause
    here = f"this Python on {platform.system()} {platform.machine()}"
    release = versions.nearest_torch(offered)
    if release is None:
        sys.exit(f"leakbench needs torch 2.9 or later, and the newest for {here} is {offered[0]}")
    if release != versions.TORCH:
        say(f"torch {versions.TORCH} has no wheel for {here}, so this takes torch {release}.")
    return release


def download_size(python: str, requirements: list[str]) -> int | None:
    """The bytes that pip would fetch, asked of the index. None if it does not tell."""

    def size(url: str) -> int:
        with urllib.request.urlopen(
            urllib.request.Request(url, method="HEAD"), timeout=20
        ) as response:
            return int(response.headers.get("Content-Length", ""))

    with tempfile.TemporaryDirectory() as folder:
        report = Path(folder, "report.json")
        # With fast-deps pip reads only a wheel's metadata, where the index has no copy of that.
        flags = ["--dry-run", "--use-feature=fast-deps", f"--report={report}"]
        subprocess.run([python, "-m", "pip", "install", *flags, *requirements], capture_output=True)
        try:
            urls = [
                wheel["download_info"]["url"]
                for wheel in json.loads(report.read_bytes())["install"]
            ]
            with ThreadPoolExecutor(8) as pool:
                return sum(pool.map(size, [url for url in urls if not url.startswith("file:")]))
        except (OSError, ValueError):
            return None


def announce_download(python: str, requirements: list[str], advice: str = "") -> None:
    what = " ".join(requirements)
    say(f"Asking the package index about {what}")
    size = download_size(python, requirements)
    if size is None:
        say(f"The index gives no size for {what}; with CUDA it is several GiB.{advice}")
    elif size > LARGE_DOWNLOAD:
        say(f"About to download {format_bytes(size)} for {what}, less what pip has cached.{advice}")


def install_leakbench(extras: str, given: str, pinned: bool) -> None:
    builder = make_venv(".venv")
    torch = f"torch=={choose_torch(builder.python, given, pinned)}"
    advice = "\nTo use a torch that you have, or a CPU-only one, press Ctrl-C and see the README."
    announce_download(builder.python, [torch], "" if pinned else advice)
    builder.install(torch, "-e", f".[{extras}]")


def install_xla() -> None:
    builder = make_venv(".venv-xla")
    extra = "[tpu]" if versions.wants_tpu() else ""
    pair = [f"torch=={versions.XLA}", f"torch_xla{extra}=={versions.XLA}"]
    announce_download(builder.python, pair)
    builder.install("--no-compile", *pair, "numpy", "psutil")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("what", choices=["leakbench", "xla", "check-xla", "jittor"])
    parser.add_argument("--extras", default="asv")
    parser.add_argument("--torch", default="", help="a release, in place of the pin")
    parser.add_argument("--pinned", action="store_true", help="pass over a torch that is here")
    given = parser.parse_args()
    if given.what == "leakbench":
        install_leakbench(given.extras, given.torch.removeprefix("torch=="), given.pinned)
    elif given.what == "jittor":
        make_venv(".venv-jittor").install("jittor==1.3.11", "numpy<2", "psutil")
    elif reason := versions.why_no_xla():
        sys.exit(reason)
    elif given.what == "xla":
        install_xla()


if __name__ == "__main__":
    try:
        main()
    except subprocess.CalledProcessError as error:
        sys.exit(error.returncode)  # pip or venv has said why
    except KeyboardInterrupt:
        sys.exit(130)
