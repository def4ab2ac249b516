"""Every view follows the commit graph, whatever the dates and the order of measuring."""

import csv
import random
import re
import shutil

import pytest
from matplotlib import pyplot

import leakbench
from leakbench._records.project import ProjectCommit
from leakbench._report.history import make_timelines
from leakbench._report.history_plot import history_panels
from projects import MIB, Project, documented
from support import in_process, load_records


@pytest.fixture
def project(tmp_path):
    return Project(tmp_path)


@pytest.fixture
def measure(project, made_up):
    """Saves a record for each commit with its peak in MiB, in a shuffled order."""

    def save(peaks, with_depth=True, **changes):
        days = random.Random(0).sample(range(len(peaks)), len(peaks))
        for day, (commit, peak) in zip(days, peaks.items(), strict=True):
            fields = ProjectCommit(project.root, commit).environment()
            fields["project_depth"] = fields["project_depth"] if with_depth else None
            mine = {"file": "attend.py", "scenario": "attend", **fields, **changes}
            made_up(project.root / ".leakbench", day, peak=int(peak * MIB), **mine)

    return save


def remarks(project):
    (timeline,) = make_timelines(load_records(project.root / ".leakbench"), [project.root])
    return {row[1]: row[-1] for row in timeline.table().rows if row[-1]}


@pytest.mark.parametrize("known_by", ["the repository", "the records"])
def test_history_csv_and_load_follow_the_commits(project, measure, known_by, monkeypatch):
    commits = [project.commit() for _ in range(6)]
    measure(dict(zip(commits, [2, 2, 9, 9, 2, 2], strict=True)), known_by == "the records")
    if known_by == "the records":
        shutil.rmtree(project.root / ".git")
    table = in_process("history", "attend", "--plot", "plot.svg", cwd=project.root).stdout
    rows = re.findall(r"03:00 \| (\w+) \|.*\| (.*) \|$", table, re.MULTILINE)
    changes = ["", "", "fixed peak: regression", "", "fixed peak: improvement", ""]
    assert rows == [(commit[:8], change) for commit, change in zip(commits, changes, strict=True)]
    assert all(commit[:8] in (project.root / "plot.svg").read_text() for commit in commits)
    in_process("report", ".leakbench", "-o", "rows.csv", cwd=project.root)
    with (project.root / "rows.csv").open() as file:
        assert [row["commit"] for row in csv.DictReader(file)][::2] == commits
    frame = leakbench.load(project.root / ".leakbench")
    assert list(frame.commit[::2]) == list(frame.project_commit[::2]) == commits

    monkeypatch.chdir(project.root)
    pyplot.switch_backend("agg")
    pyplot.close("all")
    (curve,) = eval(documented("python", "groupby")).lines
    assert [round(2 * peak / MIB) - 9 for peak in curve.get_ydata()] == [2, 2, 9, 9, 2, 2]


def test_a_branch_is_held_against_its_ancestors_and_its_merge_is_not_blamed(project, measure):
    root = project.commit()
    project.git("checkout", "--quiet", "-b", "feature")
    guilty = project.commit(files={"a": ""})
    project.git("checkout", "--quiet", "main")
    sibling = project.commit(files={"b": ""})
    project.git("merge", "--quiet", "--no-edit", "feature")
    measure({root: 2, guilty: 9, sibling: 2, project.git("rev-parse", "HEAD"): 9})
    assert remarks(project) == {guilty[:8]: "fixed peak: regression"}


def test_a_commit_is_not_blamed_for_what_else_may_have_changed(project, measure):
    first, _, third, fourth, fifth = (project.commit() for _ in range(5))
    measure({first: 2, third: 4})
    measure({fourth: 8}, torch="2.14.0")
    measure({fifth: 16}, torch="2.14.0", scenario_hash="other")
    assert remarks(project) == {
        third[:8]: f"fixed peak: regression (in some commit since {first[:8]})",
        fourth[:8]: "fixed peak: regression (with another torch)",
        fifth[:8]: "fixed peak: regression (with an edited scenario file)",
    }


def test_a_parent_that_was_measured_under_another_torch_may_be_the_cause(project, measure):
    first, guilty, innocent = (project.commit() for _ in range(3))
    measure({first: 2, innocent: 9})
    measure({guilty: 9}, torch="2.12.0")
    assert remarks(project)[innocent[:8]].endswith(f"(in some commit since {first[:8]})")


def test_a_peak_that_creeps_is_marked_as_that(project, measure):
    commits = [project.commit() for _ in range(3)]
    measure({commit: 10 * 1.04**number for number, commit in enumerate(commits)})
    since = f"little by little since {commits[0][:8]}"
    assert remarks(project) == {commits[2][:8]: f"fixed peak: regression ({since})"}


def test_releases_are_in_their_own_order(made_up):
    releases = ["0.10.0", "0.9.0", "0.10.0rc1"]
    records = [made_up(day=0, chosen_package=f"toy=={release}") for release in releases]
    (timeline,) = make_timelines(records)
    assert history_panels(timeline)["peak_bytes"].versions == ["0.9.0", "0.10.0rc1", "0.10.0"]
