"""Which night a night is held against, and what its page says."""

import pytest

from leakbench._records.reader import RecordReader
from leakbench._records.record import NO_COMMIT
from leakbench._tracking.baseline import accept
from leakbench._tracking.nights import SUMMARY, open_night
from leakbench._tracking.review import Review
from support import in_process

MIB = 2**20
HIGHER = {"peak": 3 * MIB}
ACCEPTED = {"accepted": True}
SKIPPED = {"status": "skipped"}
FAILED = {"status": "failed"}
OTHER_CODE = {"notes": [NO_COMMIT]}
NEW_WORK = {"scenario_version": 99}
RED = """() => [...document.querySelectorAll("main *")].filter(node => {
    const style = getComputedStyle(node);
    return [style.color, style.stroke, style.fill, style.borderTopColor].some(colour => {
        const [r, g, b] = (colour.match(/[\\d.]+/g) || [0, 0, 0]).map(Number);
        return r > g + 60 && r > b + 60;
    });
}).length"""


@pytest.fixture
def machine(tmp_path):
    return tmp_path / ".leakbench/nightly/box"


@pytest.fixture
def after(made_up, machine):
    """Stores some nights, and gives the review of the last."""

    def review(*nights):
        for day, changes in enumerate(map(dict, nights)):
            night = machine / f"202601{day + 1:02}T030000Z-{day + 1:08x}-0000"
            is_finished = changes.pop("finished", True)
            is_accepted = changes.pop("accepted", False)
            made_up(night / "python", day, **changes)
            if is_finished:
                (night / SUMMARY).touch()
            if is_accepted:
                accept(machine, [])
        return Review(night, RecordReader())

    return review


@pytest.mark.parametrize(
    ("nights", "alarms"),
    [
        ([{}], []),
        ([{}, {}], []),
        ([{}, HIGHER | {"torch": "2.14.0"}], ["regression"]),
        ([{}, HIGHER, HIGHER], ["regression"]),
        ([{}, HIGHER, {}], []),
        ([{"peak": int(2 * MIB * 1.04**night)} for night in range(6)], ["regression"]),
        ([{}, HIGHER | ACCEPTED, HIGHER], []),
        ([{}, HIGHER | ACCEPTED, {"peak": 4 * MIB}], ["regression"]),
        ([HIGHER, ACCEPTED, HIGHER], ["regression"]),
        ([{}, FAILED, HIGHER], ["regression"]),
        ([FAILED, {}, {}], []),
        ([HIGHER | {"finished": False}, {}, HIGHER], ["regression"]),
        ([{}, HIGHER | {"scenario_version": 99}], []),
        ([ACCEPTED, {"scenario_version": 99}, HIGHER | {"scenario_version": 99}], ["regression"]),
        ([{}, HIGHER | {"cpu": "another"}], []),
        ([{}, HIGHER | {"cpu": "another"}, HIGHER], ["regression"]),
        ([{"backend": "xla"}, HIGHER | {"backend": "xla", "device": "TPU"}], []),
        ([{"expected": None}, {"status": "clean", "expected": None}], ["changed verdict"]),
        ([{"status": "clean"}, {"status": "clean"}], ["unexpected status"]),
        ([{"status": "clean"} | ACCEPTED, {"status": "clean"}], []),
        ([{"status": "clean"}, {}], []),
        ([{}, FAILED], ["failure"]),
        ([{}, OTHER_CODE, OTHER_CODE], ["not tonight's code"]),
        ([HIGHER | OTHER_CODE, {}, HIGHER], ["regression"]),
        ([{}, HIGHER, HIGHER | NEW_WORK], ["baseline lost"]),
        ([{}, HIGHER, HIGHER | NEW_WORK, HIGHER | NEW_WORK], ["baseline lost"]),
        ([{}, HIGHER, HIGHER | NEW_WORK | ACCEPTED, HIGHER | NEW_WORK], []),
        ([{"kind": "peak"}, {"kind": "peak", "meter": "tree"}], ["peak on another meter"]),
        ([{"gpu": "H100"}, SKIPPED, SKIPPED], ["no longer runs"]),
        ([{"gpu": "H100"}, SKIPPED | ACCEPTED, SKIPPED], []),
        ([{"gpu": "H100"}, SKIPPED | ACCEPTED, {"gpu": "H100"}, SKIPPED], ["no longer runs"]),
        ([{"gpu": "H100"}, SKIPPED | ACCEPTED, HIGHER | {"gpu": "H100"}], ["regression"]),
    ],
)
def test_a_night_is_held_against_the_first_or_the_last_accepted(after, nights, alarms):
    review = after(*nights)
    assert list(review.morning.alarms) == alarms
    assert ("No alarm." in review.markdown()) == (not alarms)


def test_an_alarm_says_since_when_it_is_open_and_what_else_differs(after):
    summary = after({}, {}, HIGHER, FAILED, HIGHER | {"torch": "2.14.0"}).markdown()
    assert "Open since 2026-01-03 (commit 00030003)" in summary
    assert "| torch | 2.13.0 | 2.14.0 | all |" in summary


def test_accepting_one_scenario_leaves_the_others_alarm_open(after, made_up, machine, tmp_path):
    after({}, HIGHER)
    for day, night in enumerate(sorted(machine.iterdir())):
        made_up(night / "python", day, scenario="other", peak=(2 + day) * MIB)
        made_up(night / "python", day, scenario="broken", status="failed")

    def command(*arguments):
        return in_process("accept", *arguments, "-o", machine.parent, cwd=tmp_path)

    assert "has no figures to accept" in command("broken").stderr
    assert "did you mean other" in command("others").stderr
    assert command("other").stdout.endswith("Still open: failure (1), regression (1).\n")
    assert command().stdout.endswith("Still open: failure (1).\n")


def test_a_report_of_a_night_opens_with_its_alarms(after, tmp_path):
    after({}, HIGHER, HIGHER)
    in_process("report", "-o", "report.md", cwd=tmp_path)
    report = (tmp_path / "report.md").read_text()
    assert report.startswith("**Alarm: regression (1).**")
    assert "| 2.0 MiB | 3.0 MiB | +50% | regression |" in report


@pytest.mark.parametrize("scheme", ["light", "dark"])
@pytest.mark.parametrize("tonight", [{}, HIGHER])
def test_the_page_has_red_only_for_an_alarm(after, browser, tonight, scheme):
    name = {"scenario": "<img src=x>"}
    page_file = after(name, name, tonight | name).write_page()
    size = {"width": 360, "height": 740}
    with browser.new_context(viewport=size, offline=True, color_scheme=scheme) as context:
        context.set_default_timeout(180_000)
        page = context.new_page()
        page.goto(page_file.as_uri())
        assert page.locator("main p").first.inner_text().startswith("Alarm" if tonight else "No")
        assert bool(page.evaluate(RED)) == bool(tonight)
        assert "00030003" in page.locator("figure").first.text_content()
        assert page.locator("img").count() == 0
        assert page.evaluate("document.documentElement.scrollWidth") <= 360


def test_only_a_recent_unfinished_night_of_the_same_purpose_is_taken_up(tmp_path):
    night, resumed = open_night(tmp_path, "abc", "one")
    assert not resumed
    assert open_night(tmp_path, "abc", "one") == (night, True)
    assert not open_night(tmp_path, "abc", "another")[1]
    night.rename(tmp_path / "20200101T000000Z-abc-0000")
    night, resumed = open_night(tmp_path, "abc", "one")
    assert not resumed
    (night / SUMMARY).touch()
    assert not open_night(tmp_path, "abc", "one")[1]
