"""The ward page in headless Chromium."""

import datetime as dt
import shutil
import signal

import pytest
from playwright.sync_api import expect, sync_playwright
from support.messages import Server, admission, as_json

CHROMIUM = (
    shutil.which("chromium") or shutil.which("chromium-browser") or shutil.which("google-chrome")
)
MARKUP = '<img src=x onerror="document.title=1"></td>&amp;/../#?'
WELL = {"HR": 70, "Temp": 37, "NISysABP": 120, "MAP": 85, "Urine": 900, "GCS": 15}

pytestmark = pytest.mark.skipif(not CHROMIUM, reason="Chromium is not installed")
expect.set_options(timeout=20_000)


@pytest.fixture(scope="module")
def browser():
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=CHROMIUM)


@pytest.fixture
def page(browser):
    """Afterwards: it asked only one server for anything, and no script failed."""
    with browser.new_context() as context:
        page, hosts, errors = context.new_page(), set(), []
        page.on("request", lambda request: hosts.add(request.url.split("/")[2]))
        page.on("pageerror", errors.append)
        yield page
        assert (len(hosts), errors) == (1, [])


def admit(server, patient, minutes_ago=0):
    start = dt.datetime.now(dt.UTC) - dt.timedelta(hours=2, minutes=minutes_ago)
    server.post("admissions", admission(patient, start))
    server.post("measurements", as_json(patient, 2, WELL, start=start))
    return start


def test_the_page_from_login_through_updates_to_a_lost_connection(page, tmp_path):
    rows, banner = page.locator("tbody tr"), page.get_by_role("alert")
    with Server(tmp_path) as server:
        admit(server, "quiet", minutes_ago=40)
        page.goto(server.url)
        for token in ("wrong", server.token):
            page.get_by_label("token").fill(token)
            page.get_by_role("button", name="Open").click()
            expect(page.locator("body")).to_contain_text(
                "quiet" if token == server.token else "did not accept"
            )
        expect(rows).to_contain_text(["STALE · 40 min ago"])
        expect(rows.locator(".risk")).to_have_css("text-decoration-line", "line-through")
        expect(banner).to_contain_text("FEED SILENT")

        start = admit(server, MARKUP)
        expect(rows).to_have_count(2)
        expect(banner).to_be_empty()
        [sick] = server.post(
            "measurements",
            as_json(MARKUP, 2.01, {"GCS": 3, "Lactate": 15, "BUN": 150}, start=start),
        )["patients"]
        expect(rows.locator(".patient")).to_have_text([MARKUP, "quiet"])
        expect(rows.first.locator(".risk")).to_have_text(f"{sick['risk']:.0%}")
        expect(rows.first).to_contain_text("▲ HIGH")
        expect(rows.first.locator(".drivers")).to_contain_text("BUN 150 mg/dL")

        rows.first.click()
        report = page.frame_locator("iframe")
        expect(report.locator("h1")).to_contain_text(MARKUP)
        assert (page.locator("img").count(), report.locator("img").count(), page.title()) == (
            0,
            0,
            "Ward",
        )

        server.process.send_signal(signal.SIGSTOP)  # A server that hangs refuses no connection.
        try:
            expect(banner).to_contain_text("CONNECTION LOST")
            expect(rows.locator(".risk")).to_have_text(["–", "–"])  # noqa: RUF001
            expect(page.locator("dialog")).to_be_hidden()
        finally:
            server.process.send_signal(signal.SIGCONT)
        expect(banner).to_be_empty()
    expect(banner).to_contain_text("CONNECTION LOST")


def test_a_demo_is_marked_fits_a_tablet_keeps_nothing_and_has_its_api_page(page, tmp_path):
    with Server(tmp_path, "--demo") as server:
        page.set_viewport_size({"width": 768, "height": 1024})
        page.goto(f"{server.url}#{server.token}")
        expect(page.locator("tbody tr")).to_have_count(12)
        expect(page.get_by_role("alert")).to_contain_text("SIMULATED")
        assert page.evaluate("document.documentElement.scrollWidth") <= 768
        assert server.http.post("admissions", json=admission("real")).status_code == 403
        page.goto(f"{server.url}docs")
        expect(page.locator(".opblock").first).to_contain_text("/measurements")
    assert [path.name for path in tmp_path.iterdir()] == ["server.log"]
