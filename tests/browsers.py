"""Debian's browsers, driven by Playwright. TEST_BROWSER=firefox selects Firefox instead of Chromium.

Firefox ESR 153 works with Playwright 1.61. Playwright 1.66 sends it an unsupported WebDriver BiDi command.
"""

import os
import shutil
from contextlib import contextmanager

import pytest
from playwright.sync_api import expect, sync_playwright

CHROMIUM_ARGUMENTS = ["--disable-background-networking", "--disable-component-update", "--disable-quic"]
IS_FIREFOX = os.environ.get("TEST_BROWSER") == "firefox"


@contextmanager
def launch_browser():
    program = "firefox-esr" if IS_FIREFOX else "chromium"
    if not (path := shutil.which(program)):
        pytest.skip(f"not installed: {program}")
    expect.set_options(timeout=30_000)
    with sync_playwright() as playwright:
        if IS_FIREFOX:  # this channel drives an unpatched Firefox, over WebDriver BiDi
            yield playwright.firefox.launch(channel="moz-firefox", executable_path=path)
        else:
            yield playwright.chromium.launch(executable_path=path, args=CHROMIUM_ARGUMENTS)


def evaluate_plot(page, plot_key, expression):
    """Wait until the plot is drawn, and evaluate `expression` with its element as `plot`."""
    locator = page.locator(f'[data-plot="{plot_key}"]')
    expect(locator.locator(".js-line").first).to_be_attached()
    return locator.evaluate(f"plot => {expression}")


def get_plot_range(page, plot_key="score"):
    return evaluate_plot(page, plot_key, "plot.layout.xaxis.range")


def drag_zoom(page, start_fraction, end_fraction):
    """Drag across the score plot, between two fractions of its width, and wait for the zoom."""
    get_plot_range(page)
    previous_url = page.url
    drag_area = page.locator('[data-plot="score"] .nsewdrag')
    drag_area.scroll_into_view_if_needed()
    box = drag_area.bounding_box()
    page.mouse.move(box["x"] + start_fraction * box["width"], box["y"] + 50)
    page.mouse.down()
    page.mouse.move(box["x"] + end_fraction * box["width"], box["y"] + 50, steps=3)
    page.mouse.up()
    page.wait_for_url(lambda url: url != previous_url, wait_until="commit")
