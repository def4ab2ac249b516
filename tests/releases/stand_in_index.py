"""A folder of tiny made-up wheels that stand in for torch's. Nothing can be measured on them."""

import zipfile


def write_stand_in(folder, name, version, source=None, requires=()):
    folder.mkdir(parents=True, exist_ok=True)
    info = f"{name}-{version}.dist-info"
    files = {
        f"{name}/__init__.py": source or f"__version__ = {version!r}\n",
        f"{info}/METADATA": f"Metadata-Version: 2.1\nName: {name}\nVersion: {version}\n"
        "Summary: A stand-in for tests\n" + "".join(f"Requires-Dist: {it}\n" for it in requires),
        f"{info}/WHEEL": "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n",
    }
    files[f"{info}/RECORD"] = "".join(f"{path},,\n" for path in (*files, f"{info}/RECORD"))
    path = folder / f"{name}-{version}-py3-none-any.whl"
    with zipfile.ZipFile(path, "w") as wheel:
        for member, text in files.items():
            wheel.writestr(member, text)
    return path


def stand_in_index(folder, *releases):
    for release in releases:
        write_stand_in(folder, "torch", release)
    return folder


def offline_variables(tmp_path, *releases):
    """A cache of the test's own, and a pip whose only default source is a folder of stand-ins."""
    default = stand_in_index(tmp_path / "default-stand-ins", *releases)
    for name in ("numpy", "psutil"):
        write_stand_in(default, name, "0.0.1")
    return {
        "XDG_CACHE_HOME": str(tmp_path / "cäche dir"),
        "PIP_CONFIG_FILE": "/dev/null",
        "PIP_NO_INDEX": "1",
        "PIP_FIND_LINKS": default.as_uri(),
    }
