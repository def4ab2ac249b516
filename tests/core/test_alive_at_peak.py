"""What a record says was alive at the peak, and which of it is blamed for a change."""

import pytest

from leakbench._records.changes import Pair
from leakbench._records.peak_lines import changed_lines
from support import run_records, write_scenario

MIB = 2**20
SCENARIOS = {
    "phases": """
        def healthy(run):
            weights = torch.ones(2**18, requires_grad=True)
            optimizer = torch.optim.Adam([weights])
            while True:
                flat = weights.view(2, -1)
                loss = flat.exp().sum()
                optimizer.zero_grad()
                loss.backward()
                optimizer.step()
                yield
    """,
    "outside_torch": """
        def healthy(run):
            while True:
                raw = bytearray(2**22)
                kept = torch.frombuffer(raw, dtype=torch.uint8)
                innocent = kept[1:]
                yield innocent[:8].sum().item()
                del raw, kept, innocent
    """,
    "compiled": """
        def branch(x):
            return x.repeat(2**12 if torch.compiler.is_compiling() else 1).sum()

        def healthy(run):
            compiled = torch.compile(branch, backend="eager", fullgraph=True)
            while True:
                yield compiled(torch.ones(2**12)).item()
    """,
    "uneven_ranks": """
        def healthy(run):
            while True:
                torch.ones(2**18 * (1 + 3 * run.rank)).sum()
                yield
    """,
}


@pytest.fixture(scope="module")
def variants(tmp_path_factory):
    folder = tmp_path_factory.mktemp("alive")
    for name, body in SCENARIOS.items():
        size = {"steps": 16} | ({"ranks": 2} if "ranks" in name else {})
        write_scenario(folder, name, body, kind="peak", sizes={"small": size})
    _, records = run_records(folder, "--no-resident", "--jobs", 1, cwd=folder)
    assert [record["notes"] for record in records.values()] == [[]] * len(SCENARIOS)
    return {name: record["variants"]["healthy"] for name, record in records.items()}


def alive(variant):
    lines = variant["at_peak"]["lines"]
    return {(it["text"], it["operator"], it["phase"]): round(it["bytes"] / MIB) for it in lines}


def test_the_backward_pass_and_the_optimizer_are_told_apart(variants):
    assert alive(variants["phases"]) == {
        ("weights = torch.ones(2**18, requires_grad=True)", "ones", "forward"): 1,
        ("loss = flat.exp().sum()", "mul", "backward"): 1,
        ("optimizer.step()", "zeros_like", "optimizer"): 2,
        ("optimizer.step()", "sqrt", "optimizer"): 1,
        ("optimizer.step()", "div", "optimizer"): 1,
    }
    assert variants["phases"]["at_peak"]["reached_in"]["phase"] == "optimizer"


def test_a_view_of_memory_that_no_operator_made_gets_no_blame(variants):
    assert variants["outside_torch"]["peak_bytes"] > 4 * MIB
    assert alive(variants["outside_torch"]) == {}


def test_the_peak_of_a_compiled_function_is_not_that_of_its_eager_form(variants):
    assert max(alive(variants["compiled"]).values()) == 64


def test_each_rank_has_its_exact_peak(variants):
    variant = variants["uneven_ranks"]
    assert variant["rank_peak_bytes"] == pytest.approx([MIB, 4 * MIB], rel=0.05)
    assert variant["peak_bytes"] == sum(variant["rank_peak_bytes"])
    assert variant["meters"]["peak_bytes"] == "heap"


def test_one_ranks_rise_is_a_regression_though_the_sum_hides_it(variants):
    first, second = variants["uneven_ranks"]["rank_peak_bytes"]
    moved = {"rank_peak_bytes": [first + MIB, second - MIB]}
    before, after = (
        {
            "status": "clean",
            "backend": "cpu",
            "variants": {"healthy": variants["uneven_ranks"] | it},
        }
        for it in ({}, moved)
    )
    assert [(change.what, change.finding) for change in Pair(before, after).changes] == [
        ("peak of rank 0", "regression"),
        ("peak of rank 1", "improvement"),
    ]


def variant_of(*lines, other=0):
    made = [
        {"file": file, "function": "f", "number": number, "text": text, "bytes": size * MIB}
        | {"operator": "mm", "phase": "forward"}
        for number, (file, text, size) in enumerate(lines)
    ]
    total = sum(line["bytes"] for line in made)
    return {"peak_bytes": total + other * MIB, "at_peak": {"tensor_bytes": total, "lines": made}}


@pytest.mark.parametrize(
    ("after", "blamed"),
    [
        (variant_of(("a", "new", 5), ("a", "x", 50), ("a", "y", 3)), [("new", 0, 5)]),
        (variant_of(("a", "renamed", 50), ("a", "y", 8)), [("y", 3, 8)]),
        (variant_of(("moved", "z", 50), ("a", "y", 8)), [("y", 3, 8)]),
        (variant_of(("a", "x", 50), ("a", "reworded", 8)), [("reworded", 3, 8)]),
        (variant_of(("a", "y", 3)), [("x", 50, 0)]),
        (variant_of(("a", "x", 50), ("a", "y", 3), other=9), [(None, 0, 9)]),
    ],
)
def test_a_line_that_only_moved_or_was_reworded_is_not_blamed(after, blamed):
    changes = changed_lines(variant_of(("a", "x", 50), ("a", "y", 3)), after)
    found = [(it.line and it.line["text"], it.before // MIB, it.after // MIB) for it in changes]
    assert found == blamed
