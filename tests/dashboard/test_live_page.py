import json
import re
import time
from urllib.parse import urlencode

import numpy as np
import polars as pl
import pytest
from playwright.sync_api import expect

from streamdet import Sender
from streamdet.cli.demo.simulation import Gateway
from streamdet.storage.incident_store import IncidentStore
from tests.browsers import IS_FIREFOX, drag_zoom, evaluate_plot, get_plot_range
from tests.daemons import Daemon, fetch_text, wait_until
from tests.engine.harness import generate_faulty_rows, generate_normal_rows
from tests.incident_records import create_record

MARKUP = '<img src=x onerror=alert(1)></script>&amp;"#?/%2F'
FIELDS = ["amps", f"<b>{MARKUP}", "heat"]
START_TIME = 1767225600  # 2026-01-01T00:00:00Z
PHONE = {"viewport": {"width": 390, "height": 700}, "has_touch": True}
DARK_BACKGROUND = "rgb(16, 19, 24)"
LIGHT_BACKGROUND = "rgb(244, 245, 247)"


@pytest.fixture(scope="module")
def plant(tmp_path_factory):
    """A daemon whose streams no test changes."""
    with Daemon(tmp_path_factory.mktemp("plant")) as daemon:
        rows = generate_normal_rows(2100) @ [[1, 2, 0], [0, 0.3, 0], [0, 0, 1]]
        rows[2000:, 1] += 20
        daemon.start().feed_rows(MARKUP, rows, fields=FIELDS, time=START_TIME, rate=1)
        daemon.feed_rows("healthy", generate_normal_rows(3000))
        daemon.feed_rows("new", generate_normal_rows(100))
        daemon.feed_rows("shifted", generate_faulty_rows(2500, 1000, 2500))
        daemon.send([{"stream": f"spare-{number:02}", "x": 1} for number in range(60)])
        wait_until(lambda: daemon.get_metric("streams") == 64)
        yield daemon


def get_stream_url(daemon, stream, **parameters):
    return f"{daemon.http}/#{urlencode({'stream': stream, **parameters})}"


def test_overview_leads_to_the_faulty_field_and_back(plant, open_page):
    page = open_page(f"{plant.http}/", timezone_id="Asia/Tokyo")
    stream_links = page.locator("tbody a")
    expect(stream_links).to_have_count(50)
    assert stream_links.all_text_contents()[:3] == [MARKUP, "shifted", "healthy"]
    expect(page).to_have_title("1 open · streamdet")

    page.locator(".incident").first.click()
    expect(page.locator("h1")).to_have_text(MARKUP)
    expect(page.locator(".headline h2")).to_contain_text("open since 2026-01-01 09:33:20")
    expect(page.locator(".cause").first).to_contain_text(f"{FIELDS[1]} read ")
    expect(page.locator("figcaption")).to_have_text([FIELDS[1]])
    expect(page.locator('[data-plot="relation"] .point').first).to_be_visible()
    expect(page.get_by_role("heading", name=f"{FIELDS[1]} against amps")).to_be_visible()
    incident_id = re.search(r"incident=(\w+)", page.url)[1]
    expect(page.locator(".command")).to_have_text(
        [f"streamdet mark {incident_id} {mark}" for mark in ("normal", "fault")]
    )
    expect(page.get_by_role("listitem").filter(has_text="are modelled together")).to_contain_text(FIELDS[1])
    assert page.locator("main img, main b b").count() == 0

    page.get_by_role("link", name="All", exact=True).click()
    page.reload()
    expect(page.locator(".choice[aria-current]")).to_have_text("All")
    assert evaluate_plot(page, "score", "plot.layout.shapes.map(shape => shape.type)") == ["line", "rect"]
    page.get_by_role("link", name="All streams").click()
    expect(stream_links).to_have_count(50)


def test_first_row_in_an_address_opens_its_incident(plant, open_page):
    page = open_page(get_stream_url(plant, MARKUP, incident=2000))
    expect(page.locator(".headline")).to_contain_text("rows 2,000 to 2,099")


def feed_public_series(daemon, path):
    """Return the stream's rows by field, and its incidents."""
    table = pl.read_csv(path, infer_schema_length=None).drop("time", "label", strict=False).cast(pl.Float64)
    daemon.feed_rows(path.name, np.ascontiguousarray(table.to_numpy()), fields=table.columns)
    url = f"{daemon.http}/api/incidents?stream={path.name}"
    wait_until(
        lambda: json.loads(fetch_text(url))["total"] >= daemon.get_metric("incidents_total", path.name)
    )
    return table, json.loads(fetch_text(url))["incidents"]


def test_only_the_stuck_field_is_called_stuck(shared_daemon, open_page):
    rows = generate_normal_rows(2300)
    rows[2000:, 0] = rows[2000, 0]
    rows[2150:, 2] += 9
    shared_daemon.feed_rows("stuck", rows)
    causes = open_page(get_stream_url(shared_daemon, "stuck")).locator(".cause")
    expect(causes).to_have_count(2)
    stuck_text, moving_text = sorted(causes.all_text_contents())
    assert stuck_text.startswith("f1 stuck at ")
    assert moving_text.startswith("f3 read ")


def test_no_moving_sensor_of_a_real_pump_is_called_stuck(shared_daemon, open_page, public_data):
    table, incidents = feed_public_series(shared_daemon, public_data / "labelled/skab/valve1-4.csv.gz")
    assert incidents
    for incident in incidents:
        causes = open_page(f"{shared_daemon.http}/#incident={incident['id']}").locator(".cause")
        expect(causes).to_have_count(len(incident["causes"]))
        for cause, text in zip(incident["causes"], causes.all_text_contents(), strict=True):
            is_constant = table[cause["field"]][cause["row"] - 5 : cause["row"] + 1].n_unique() == 1
            assert is_constant or "stuck" not in text


def test_text_and_plot_agree_at_the_marked_row_of_a_real_server(shared_daemon, open_page, public_data):
    table, incidents = feed_public_series(shared_daemon, public_data / "labelled/smd/machine-2-1.csv.gz")
    page = open_page(f"{shared_daemon.http}/")
    assert incidents
    for incident in incidents[:5]:
        page.goto(f"{shared_daemon.http}/#incident={incident['id']}")
        expect(page.locator(".command").first).to_contain_text(incident["id"])
        for index, cause in enumerate(incident["causes"]):
            lines = evaluate_plot(page, f"field-{index}", "plot.data.map(({name, x, y}) => ({name, x, y}))")
            points = {line["name"]: dict(zip(line["x"], line["y"], strict=False)) for line in lines}
            assert list(points["quoted"]) == [cause["row"]]
            assert points["value"][cause["row"]] == pytest.approx(
                table[cause["field"]][cause["row"]], abs=1e-6
            )
            assert points["value"][cause["row"]] == pytest.approx(cause["value"], abs=1e-6)
            assert points["expected"][cause["row"]] == pytest.approx(cause["expected"], abs=1e-6)


def test_search_filter_and_paging_have_addresses(plant, open_page):
    page = open_page(f"{plant.http}/")
    page.get_by_role("link", name="Next").click()
    expect(page.get_by_text("51 to 64 of 64")).to_be_visible()
    page.get_by_role("searchbox").press_sequentially("SPARE-1")
    expect(page.locator("tbody a")).to_have_count(10)
    expect(page.get_by_role("searchbox")).to_be_focused()
    page.reload()
    expect(page.get_by_role("searchbox")).to_have_value("SPARE-1")
    page.get_by_role("searchbox").fill("")
    expect(page.locator("tbody a")).to_have_count(50)
    page.get_by_role("link", name="change to confirm").click()
    expect(page.locator("tbody a")).to_have_text(["shifted"])
    page.locator("tbody a").click()
    expect(page.locator(".headline")).to_contain_text("accepted as the new normal")


def test_search_ignores_a_trailing_space_and_survives_all_streams(plant, open_page):
    page = open_page(f"{plant.http}/")
    page.get_by_role("searchbox").fill("shifted ")
    expect(page.locator("tbody a")).to_have_text(["shifted"])
    page.locator("tbody a").click()
    page.get_by_role("link", name="All streams").click()
    expect(page.get_by_role("searchbox")).to_have_value("shifted ")
    expect(page.locator("tbody a")).to_have_text(["shifted"])


@pytest.mark.skipif(IS_FIREFOX, reason="Firefox's WebDriver BiDi cannot emulate a colour scheme")
def test_theme_follows_the_system(plant, open_page):
    page = open_page(f"{plant.http}/", color_scheme="dark")
    expect(page.locator("body")).to_have_css("background-color", DARK_BACKGROUND)


def test_chosen_theme_survives_a_reload(plant, open_page):
    page = open_page(f"{plant.http}/")
    expect(page.locator("body")).to_have_css("background-color", LIGHT_BACKGROUND)
    page.get_by_role("button", name="Theme").click()
    page.reload()
    expect(page.locator("tbody a").first).to_be_visible()
    expect(page.locator("body")).to_have_css("background-color", DARK_BACKGROUND)


def test_zoom_is_shared_and_survives_reload_and_back_until_a_double_click(plant, open_page):
    page = open_page(get_stream_url(plant, MARKUP), timezone_id="Asia/Tokyo")
    full_range = get_plot_range(page, "field-0")
    drag_zoom(page, 0.3, 0.6)
    zoomed_range = get_plot_range(page, "field-0")
    assert full_range[0] < zoomed_range[0] < zoomed_range[1] < full_range[1]
    assert get_plot_range(page, "score") == zoomed_range
    page.reload()
    assert get_plot_range(page, "field-0") == zoomed_range
    page.get_by_role("link", name="All streams").click()
    expect(page.locator("tbody a").first).to_be_visible()
    page.go_back()
    assert get_plot_range(page, "field-0") == zoomed_range
    page.locator('[data-plot="score"] .nsewdrag').dblclick(force=True)
    wait_until(lambda: get_plot_range(page, "field-0") == full_range)


def test_zoomed_plots_stay_when_a_second_incident_opens(shared_daemon, open_page):
    shared_daemon.feed_rows("twice", generate_faulty_rows(1400, 1000, 1060))
    page = open_page(get_stream_url(shared_daemon, "twice"))
    drag_zoom(page, 0.4, 0.7)
    zoomed_range = get_plot_range(page)
    rows = generate_normal_rows(2000, seed=1)
    rows[1940:, 0] -= 30
    shared_daemon.feed_rows("twice", rows)
    expect(page.locator(".incident")).to_have_count(2)
    for plot_key in ("score", "field-0"):
        assert get_plot_range(page, plot_key) == zoomed_range
        positions = evaluate_plot(page, plot_key, "plot.data[0].x")
        assert sum(zoomed_range[0] <= position <= zoomed_range[1] for position in positions) > 20
    page.locator(".incident").first.click()
    expect(page.locator("figcaption").first).to_have_text("f1")
    assert get_plot_range(page)[1] == 3399


def test_early_one_of_135_incidents_opens_and_the_list_is_paged(shared_daemon, open_page):
    shared_daemon.feed_rows("flapping", generate_faulty_rows(1400, 1000, 1060), time=0, rate=1)
    with IncidentStore(shared_daemon.state) as store:
        store.save([create_record(100 + number, "flapping", updated_at=time.time()) for number in range(134)])
    page = open_page(get_stream_url(shared_daemon, "flapping", incident=1000))
    expect(page.locator(".headline")).to_contain_text("rows 1,000 to ")
    assert len(evaluate_plot(page, "field-0", "plot.data[0].x")) > 128
    expect(page.get_by_role("heading", name="Incidents (135)")).to_be_visible()
    expect(page.locator(".incident[aria-current]")).to_have_count(1)
    links = set()
    for offset in range(120, -1, -20):
        expect(page.locator(".pager")).to_contain_text(f"{offset + 1} to {min(offset + 20, 135)} of 135")
        links.update(page.locator(".incident").evaluate_all("links => links.map(link => link.href)"))
        if offset:
            page.get_by_role("link", name="Previous").click()
    assert len(links) == 135


def test_overview_and_stream_agree_after_rows_stop_during_an_incident(shared_daemon, open_page):
    rows = generate_faulty_rows(1200, 1000, 1200)
    rows[1190, 1] = 77
    shared_daemon.feed_rows("stopped", rows[:1050])
    shared_daemon.feed_rows("stopped", rows[1050:])
    page = open_page(f"{shared_daemon.http}/#search=stopped")
    expect(page.get_by_role("heading", name="Incidents (1)")).to_be_visible()
    overview_text = page.locator(".incident").text_content()
    assert "for 200 rows" in overview_text
    page.locator(".incident").click()
    expect(page.locator(".headline")).to_contain_text("rows 1,000 to 1,199")
    assert page.locator(".cause").first.text_content() in overview_text


def test_state_filter_on_a_phone_filters_incidents_in_view_and_buttons_zoom(plant, open_page):
    page = open_page(f"{plant.http}/", **PHONE)
    expect(page.locator(".incident")).to_have_count(2)
    page.get_by_role("link", name="change to confirm").click()
    expect(page.locator(".incident .name").first).to_have_text("shifted")
    expect(page.locator(".incident")).to_have_count(1)
    expect(page.get_by_role("heading", name="Incidents (1)")).to_be_in_viewport()
    expect(page.locator("tbody a")).to_be_in_viewport()
    page.locator(".incident").click()
    start, end = get_plot_range(page)
    page.get_by_role("button", name="Zoom in").click()
    page.get_by_role("button", name="Earlier").click()
    assert get_plot_range(page, "field-0") == pytest.approx([start, (start + end) / 2])
    page.get_by_role("button", name="Reset zoom").click()
    assert get_plot_range(page, "field-0") == [start, end]


def test_no_view_scrolls_sideways_on_a_phone(plant, open_page):
    page = open_page(f"{plant.http}/", **PHONE)
    last_selectors = {MARKUP: ".point", "healthy": '[data-plot="field-2"] .js-line', "new": "progress"}
    for name, last_selector in last_selectors.items():
        link = page.locator("tbody").get_by_role("link", name=name)
        link.wait_for()
        assert page.evaluate("document.documentElement.scrollWidth") <= 390
        link.click()
        expect(page.locator("h1")).to_have_text(name)
        expect(page.locator(last_selector).first).to_be_attached()
        assert page.evaluate("document.documentElement.scrollWidth") <= 390
        page.get_by_role("link", name="All streams").click()


def test_log_incident_shows_its_template(shared_daemon, open_page):
    gateway = Gateway()
    start_time = time.time() - 5000
    errors = {4500: ["ERROR the disk is <em>full</em> password=hunter2"]}
    lines = [
        line
        for second in range(4600)
        for line in gateway.generate_lines(start_time + second, *errors.get(second, []))
    ]
    with Sender(shared_daemon.inputs[0]) as sender:
        sender.send_lines("page-log", lines)
    wait_until(lambda: shared_daemon.get_metric("incidents_total", "page-log"))
    page = open_page(get_stream_url(shared_daemon, "page-log"))
    expect(page.locator(".cause").first).to_contain_text(re.compile("new error: the disk is .* 1 line"))
    expect(page.locator(".cause").first).to_contain_text("in 10 s, expected 0; 1 in the whole incident")
    expect(page.locator(".examples").first).to_contain_text("the disk is <em>full</em>")
    assert "hunter2" not in page.content()
    expect(page.locator('[data-plot="score"] .js-line')).to_have_count(1)
    shared_daemon.send_control_request("silence", "page-log", seconds=600)


def test_empty_daemons_example_works_and_its_stop_is_shown(daemon, open_page):
    page = open_page(f"{daemon.start().http}/")
    exec(page.locator("pre").first.inner_text())
    expect(page.locator("tbody a")).to_have_text(["pump-1"])
    assert daemon.stop() == 0
    expect(page.get_by_role("alert")).to_contain_text("The daemon does not answer")
    page.goto("about:blank")
    page.errors[:] = [error for error in page.errors if "Failed to load resource" not in error]
