"""The exported script that goes into the report of one scenario."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from .._base.errors import UsageError
from .._base.files import source_hash
from .._base.versions import parse_pin
from .._meters.table import label_of
from .._records.privacy import PLACEHOLDERS, scrub
from .._records.record import Record, scenario_path
from .._report.outline import Script
from .._runner.plan import Options, Plan
from .._runner.run import make_plans
from .._scenario.catalogue import FOLDER, Scenario, read_scenario
from .script import export_script, meter_names, neighbours
from .source import Source


def script_for(record: Record, named_files: Sequence[Path]) -> Script | None:
    """Only a script that does what the record measured; otherwise, why there is none."""
    if record["origin"] != "run":
        return None
    try:
        plan = _plan(record, _scenario(record, named_files))
        code = export_script(plan)
        _require_a_reader(record, plan)
        # Scrubbing could change what the code does. The settings are already scrubbed.
        own = "" if plan.scenario.built_in else plan.scenario.path.read_text("utf-8", "replace")
        if scrub(own) != own:
            raise UsageError(
                "the file holds something private, which `leakbench export` points out"
            )
    except UsageError as error:
        return Script(scrub(f"No script is included: {str(error).rstrip('.')}."))
    needs = f". It imports {', '.join(files)}" if (files := neighbours(plan)) else ""
    return Script(f"A script that repeats it without leakbench{needs}", code)


def _require_a_reader(record: Record, plan: Plan) -> None:
    """A script that reads none of the meters that grew would say that nothing leaks."""
    growing = [name for variant in record["variants"].values() for name in variant["growing"]]
    is_read = set(growing) & set(meter_names(plan, Source(plan.scenario)))
    if growing and not is_read and plan.scenario.facts.kind == "growth":
        raise UsageError(f"it would not read {label_of(growing[0])}")


def _scenario(record: Record, named_files: Sequence[Path]) -> Scenario:
    name = Path(record["file"] or f"{record['scenario']}.py").name
    places = (
        [*named_files, Path(scenario_path(record)), Path(name)]
        if record["file"]
        else [FOLDER / name]
    )
    path = next((path for path in places if path.name == name and path.is_file()), None)
    if path is None:
        raise UsageError(f"{name} is not in {'this folder' if record['file'] else 'the catalogue'}")
    scenario = read_scenario(path)
    if record.get("scenario_hash") != source_hash(path):
        raise UsageError(f"{name} may have changed since the record was made")
    return scenario


def _plan(record: Record, scenario: Scenario) -> Plan:
    settings = record["settings"]
    options = Options(
        backends=[record["backend"]],
        size=settings["size"],
        steps=settings["steps"],
        seed=settings["seed"],
        settings={name: str(value) for name, value in settings["given"].items()},
    )
    (plan,) = make_plans([scenario], options)
    if chosen := record["environment"].get("chosen_package"):
        plan = replace(plan, release=parse_pin(str(chosen)))
    is_scrubbed = any(mark in str(settings["given"]) for mark in PLACEHOLDERS)
    if is_scrubbed or plan.settings["values"] != settings["values"]:
        raise UsageError("the record's settings cannot be restored")
    return plan
