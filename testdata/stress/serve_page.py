"""Uses the web page in headless Chromium, which must be on the path."""

import re
import shutil
from collections.abc import Iterator
from contextlib import contextmanager

from playwright.sync_api import Locator, Page, sync_playwright
from playwright.sync_api import expect as see
from serve import SOURCE, Server, expect, project, serve, write_day

DAYS = [f"2025-02-{day:02}" for day in range(1, 11)]
MARKUP = "<img src=x onerror=alert(1)><i>x</i>"
OPTIONS = ["--no-schedule", "--now", "2025-02-11", "--jobs", "2", "--query-timeout", "5m"]
# Each grain with its first span, its last, and their number.
GRAINS = {
    "hour": ("2015-01-01T00Z", "2024-12-28T23Z", "87,600"),
    "week": ("2022-01-03", "2024-12-23", "156"),
    "month": ("2015-01", "2024-12", "120"),
    "quarter": ("2015-01", "2024-10", "40"),
    "year": ("2015", "2024", "10"),
}
GRAIN_SOURCE = """
[sources.by_{0}]
type = "synthetic"
time = "order_time"
every = "{0}"
start = "{1}"
through = "{2}"
"""
PATIENCE_MS = 60_000


@contextmanager
def browse() -> Iterator[Page]:
    """Fails on any error of a script, and on anything that the security policy blocks."""
    chromium = shutil.which("chromium-headless-shell") or shutil.which("chromium")
    assert chromium, "there is no chromium on the path"
    quiet = ["--disable-background-networking", "--disable-component-update", "--disable-quic", "--disable-gpu"]
    faults: list[str] = []
    with sync_playwright() as playwright, playwright.chromium.launch(executable_path=chromium, args=quiet) as browser:
        page = browser.new_page(viewport={"width": 1280, "height": 900}, reduced_motion="reduce")
        page.set_default_timeout(PATIENCE_MS)
        see.set_options(PATIENCE_MS)
        page.on("pageerror", lambda error: faults.append(str(error)))
        page.on("console", lambda message: faults.append(message.text) if message.type == "error" else None)
        try:
            yield page
        finally:
            expect([fault for fault in faults if not re.search("status of (400|401|500)", fault)], [])


def button(page: Page, name: str) -> Locator:
    return page.get_by_role("button", name=name, exact=True)


def cell(page: Page, span: str) -> Locator:
    return page.locator(f'.cell[title^="{span}:"]')


def choose(page: Page, table: str) -> None:
    page.locator(f'.node[data-key="{table}"]').click()
    see(page.locator("#table-name")).to_have_text(table)


def query(page: Page, text: str) -> None:
    page.get_by_label("SQL").fill(text)
    page.keyboard.press("Control+Enter")


def signing_in(page: Page, server: Server) -> None:
    page.goto(server.url)
    page.get_by_label("Token").fill("wrong")
    page.keyboard.press("Enter")
    see(page.locator("#token-error")).to_contain_text("does not take")
    page.get_by_label("Token").fill(server.token)
    page.keyboard.press("Enter")
    see(page.locator("#legend")).to_contain_text("10 missing")

    page.evaluate("sessionStorage.clear()")
    page.goto("about:blank")
    page.goto(f"{server.url}/#token={server.token}")
    see(page).to_have_url(f"{server.url}/#table=orders")
    page.reload()
    button(page, "Run all tables").click()
    see(page.locator("#summary")).to_have_text("2 tables · up to date")
    see(page.locator("#legend")).to_contain_text("10 built")


def repairing_a_day(page: Page, server: Server) -> None:
    write_day(server.folder, DAYS[4], 40, 2)
    cell(page, DAYS[4]).click()
    button(page, "Preview").click()
    see(page.locator("#plan li")).to_contain_text([f"ordersBuild {DAYS[4]}", "dailyBuild if its input changes"])
    button(page, "Rebuild 1 span").click()
    see(page.locator("#jobs li").first).to_contain_text(f"daily built {DAYS[4]}, 1 row")
    see(cell(page, DAYS[4])).to_have_accessible_name(f"{DAYS[4]}: built, 2 rows")
    see(page.locator("#commits li").first).to_contain_text(f"{DAYS[4]}: 2 rows, before 1")
    query(page, "SELECT sum(v) FROM daily")
    see(page.locator("td")).to_have_text(["51"])


def selecting(page: Page, server: Server) -> None:
    def see_selected(*days: int) -> None:
        see(page.locator('.cell[aria-selected="true"]')).to_have_count(len(days))
        for day in days:
            see(cell(page, DAYS[day])).to_have_attribute("aria-selected", "true")

    cell(page, DAYS[6]).click(modifiers=["Shift"])
    see_selected(4, 5, 6)
    cell(page, DAYS[5]).click(modifiers=["Control"])
    see_selected(4, 6)
    cell(page, DAYS[3]).drag_to(cell(page, DAYS[1]))
    see_selected(1, 2, 3)
    for key in ["Home", "Shift+ArrowRight", "Control+End", "Space"]:
        page.keyboard.press(key)
    see_selected(0, 1, 9)
    page.keyboard.press("Escape")
    see_selected()


def progress_and_cancelling(page: Page, server: Server) -> None:
    hold = server.folder / f"data/{DAYS[-1]}.hold"
    hold.touch()
    page.keyboard.press("Control+a")
    button(page, "Rebuild 10 spans").click()
    see(page.locator(".progress")).to_contain_text("orders9 of 10")
    button(page, "Cancel").click()
    see(page.locator("#jobs li").first).to_contain_text("cancelled")
    hold.unlink()


def markup_stays_text(page: Page, server: Server) -> None:
    (server.folder / f"data/{DAYS[0]}.csv").write_text(f"t,v\n{MARKUP},1\n")
    cell(page, DAYS[0]).click()
    button(page, "Rebuild 1 span").click()
    see(page.locator("#jobs li").first).to_contain_text(MARKUP)
    see(page.locator("#chosen .error")).to_contain_text(MARKUP)
    see(page.locator('.node[data-key="orders"]')).to_contain_text("1 failed")
    query(page, f'SELECT "{MARKUP}" FROM orders')
    see(page.locator("#query-error")).to_contain_text(MARKUP)
    see(page.locator("img, i")).to_have_count(0)
    query(page, f"SELECT '{MARKUP}' AS \"{MARKUP}\"")
    see(page.locator("th, td")).to_have_text([MARKUP, MARKUP])
    see(page.locator("img, i")).to_have_count(0)


def exact_results(page: Page, server: Server) -> None:
    columns = {
        "big": ("9007199254740993", "9007199254740993"),
        "2": ("12345678901234567890.10", "12345678901234567890.10"),
        "1": ("[9007199254740993, NULL]", "[9007199254740993,null]"),
        "a:b": ("'\"},\\ é'", '"},\\ é'),
        "text": ("'NULL'", "NULL"),
        "null": ("NULL", "NULL"),
    }
    query(page, "SELECT " + ", ".join(f'{sql} AS "{name}"' for name, (sql, _) in columns.items()))
    see(page.locator("th")).to_have_text(list(columns))
    see(page.locator("td")).to_have_text([shown for _, shown in columns.values()])
    expect([found.locator(".null").count() for found in page.locator("td").all()], [0, 0, 0, 0, 0, 1])
    query(page, "SELECT * FROM generate_series(1, 1000000000000)")
    see(page.locator("#query-status")).to_have_text("The first 1,000 rows")
    see(page.locator("td")).to_have_count(1000)
    query(page, "SELECT 1 WHERE false")
    see(page.locator("#query-status")).to_have_text("0 rows")


def changing_the_project(page: Page, server: Server) -> None:
    for config, shown, text in [("tmie = 1", "#problem", "tmie"), (SOURCE.replace("sum", "max"), "#graph", "stale")]:
        (server.folder / "spanwise.toml").write_text(config)
        button(page, "Refresh").click()
        see(page.locator(shown)).to_contain_text(text)
    see(page.locator("#problem")).to_be_hidden()
    choose(page, "daily")
    cell(page, DAYS[1]).click()
    see(page.locator("#chosen")).to_contain_text("the definition of daily changed")


def a_bad_file(page: Page, server: Server) -> None:
    config = '[sources.inbox]\ntype = "files"\npath = "inbox*.csv"\ntime = "t"\nevery = "day"\n'
    (server.folder / "spanwise.toml").write_text(config)
    for time, state in [("soon", "failed"), (DAYS[0], "built")]:
        (server.folder / "inbox.csv").write_text(f"t\n{time}\n")
        server.wait(server.submit("run"), "failed" if state == "failed" else "succeeded")
        assert ("error" in server.call("GET", "/api/tables/inbox")) == (state == "failed")
        button(page, "Refresh").click()
        see(page.locator("#graph")).to_contain_text(state)


def every_grain(page: Page, server: Server) -> None:
    sources = "".join(GRAIN_SOURCE.format(grain, *spans) for grain, spans in GRAINS.items())
    (server.folder / "spanwise.toml").write_text(f'[models.whole]\nsql = "SELECT 1 AS n"\n{sources}')
    button(page, "Refresh").click()
    for grain, (first, last, spans) in GRAINS.items():
        choose(page, f"by_{grain}")
        see(cell(page, last)).to_be_visible()
        assert page.locator(".cell").count() < 1000, "spans that are out of view are drawn"
        page.get_by_label("Go to a span").fill(first)
        page.keyboard.press("Enter")
        see(cell(page, first)).to_be_in_viewport()
        page.keyboard.press("Shift+End")
        button(page, "Preview").click()
        see(page.locator("#plan")).to_contain_text(f"Build {spans} spans, {first} to {last}")
    choose(page, "by_hour")
    cell(page, "2024-12-20T05Z").click()
    # A refresh keeps the selection and the place.
    server.wait(server.submit("run", table="by_hour", spans=["2024-12-20T05Z"]), "succeeded")
    see(page.locator("#chosen")).to_contain_text("10,000 rows")
    see(cell(page, "2024-12-20T05Z")).to_be_in_viewport()
    choose(page, "whole")
    cell(page, "all").click()
    button(page, "Rebuild 1 span").click()
    see(cell(page, "all")).to_have_accessible_name("all: built, 1 row")


def main() -> None:
    with project(SOURCE) as folder, serve(folder, *OPTIONS) as server, browse() as page:
        for day in DAYS:
            write_day(folder, day, 1)
        steps = [signing_in, repairing_a_day, selecting, progress_and_cancelling, markup_stays_text, exact_results]
        for step in [*steps, changing_the_project, a_bad_file, every_grain]:
            step(page, server)
            print("ok", step.__name__.replace("_", " "))


if __name__ == "__main__":
    main()
