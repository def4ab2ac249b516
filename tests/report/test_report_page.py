"""The HTML page, in a real Chromium that has no network."""

import json
import re

import pytest

CONTRAST = """() => {
    const light = colour => {
        const [r, g, b] = colour.match(/[\\d.]+/g).map(n => n / 255)
            .map(n => n <= 0.03928 ? n / 12.92 : ((n + 0.055) / 1.055) ** 2.4);
        return 0.2126 * r + 0.7152 * g + 0.0722 * b + 0.05;
    };
    const behind = node => {
        const colour = getComputedStyle(node).backgroundColor;
        return colour === "rgba(0, 0, 0, 0)" ? behind(node.parentElement) : colour;
    };
    const ratios = [...document.querySelectorAll("main *")].map(node => {
        const style = getComputedStyle(node);
        const ink = node.tagName === "text" ? style.fill : style.color;
        const ratio = light(ink) / light(behind(node));
        return Math.max(ratio, 1 / ratio);
    });
    return [Math.min(...ratios), light(behind(document.body))];
}"""


@pytest.fixture
def open_page(browser, report, tmp_path):
    """Opens the page of some records on a phone, and holds it to loading nothing else."""
    context = browser.new_context(viewport={"width": 360, "height": 740}, offline=True)
    context.set_default_timeout(180_000)
    events = []

    def open_it(*records):
        assert report(*records, "-o", "page.html").code == 0
        page = context.new_page()
        page.on("request", lambda request: events.append(request.url))
        page.on("console", lambda message: events.append(message.text))
        page.goto((tmp_path / "page.html").as_uri())
        return page

    yield open_it
    context.close()
    assert set(events) == {(tmp_path / "page.html").as_uri()}


def test_the_page_has_the_overview_then_each_scenario(open_page, sample):
    page = open_page(sample(), sample(backend="xla"), sample("broken"), sample("elsewhere"))
    overview = [row.split("\t") for row in page.locator(".overview tr").all_inner_texts()]
    assert overview[0] == ["Scenarios", "cpu", "xla:cpu"]
    statuses = [re.findall("failed|skipped|reproduced|not run", "".join(it)) for it in overview[1:]]
    assert statuses == [["failed", "not run"], ["skipped", "not run"], ["reproduced"] * 2]
    assert page.locator(".overview").bounding_box()["width"] < 360
    page.get_by_role("link", name="hoard").click()
    section = page.locator("section:target")
    assert "Holder: kept" in section.inner_text()
    assert "kept[:] =" in section.locator(".added").last.inner_text()
    chart = section.get_by_role("img", name="heap in use").first
    leaky, fixed = (chart.locator(f".curve.{it} path") for it in ("leaky", "other"))
    assert leaky.evaluate("it => it.getBBox().height") > 80
    assert fixed.evaluate("it => it.getBBox().height") < 5

    # Without colour, dashes tell the curves apart.
    dashes = "it => getComputedStyle(it).strokeDasharray"
    assert leaky.evaluate(dashes) != fixed.evaluate(dashes)
    for scheme, is_dark in (("light", False), ("dark", True)):
        page.emulate_media(color_scheme=scheme)
        least_contrast, background = page.evaluate(CONTRAST)
        assert least_contrast >= 4.5
        assert (background < 0.2) == is_dark


def test_hostile_text_stays_text_and_the_page_fits_a_phone(
    open_page, hostile, hostile_text, sample
):
    page = open_page(hostile, sample(scenario="x" * 200))
    page.evaluate("document.querySelectorAll('details').forEach(it => it.open = true)")
    assert page.locator("script, img").count() == 0
    assert hostile_text in page.locator("h2").first.inner_text()
    assert page.evaluate("document.documentElement.scrollWidth") <= 360


def test_the_latest_run_comes_with_its_history(open_page, sample, tmp_path):
    for day, commit in ((1, "aaa"), (2, "aaa"), (3, "bbb")):
        record = sample(
            created=f"2026-01-0{day}T00:00:00.000Z", environment={"project_commit": commit}
        )
        folder = tmp_path / ".leakbench" / "runs" / str(day)
        folder.mkdir(parents=True)
        (folder / "record.json").write_text(json.dumps(record))
    page = open_page()
    assert page.locator("article").count() == 1
    page.get_by_text("History").click()
    history = page.locator("details[open]").inner_text()
    assert re.findall(r"01-0(\d) .*(aaa|bbb)", history) == [
        ("3", "bbb"),
        ("2", "aaa"),
        ("1", "aaa"),
    ]
