"""Headless Chromium, with a note of all that the page asked for and all that went wrong in it."""

import os
import shutil
from contextlib import asynccontextmanager

import pytest
from playwright.async_api import async_playwright, expect

from tests.support.cluster import PATIENCE

_NAMES = ("chromium", "chromium-browser", "google-chrome")


@asynccontextmanager
async def chromium():
    path = os.environ.get("BERTH_TEST_CHROMIUM") or next(
        filter(None, map(shutil.which, _NAMES)), ""
    )
    if not path:
        pytest.fail(
            "the status page's tests need Chromium. Install it (`apt-get install chromium`), "
            "or set BERTH_TEST_CHROMIUM to its path.",
            pytrace=False,
        )
    expect.set_options(timeout=PATIENCE * 1000)
    async with async_playwright() as playwright:
        yield await playwright.chromium.launch(executable_path=path, args=["--disable-quic"])


@asynccontextmanager
async def visit(browser, url, **options):
    """Fails if a script threw, broke the page's policy, or asked for anything outside `url`."""
    faults, asked = [], []
    viewport = {"width": 1280, "height": 900}
    async with await browser.new_context(**{"viewport": viewport} | options) as context:
        page = await context.new_page()
        page.asked = asked
        page.set_default_timeout(PATIENCE * 1000)
        page.on("request", lambda request: asked.append(request.url))
        page.on("pageerror", faults.append)
        page.on("console", lambda line: "Security" in line.text and faults.append(line.text))
        await page.goto(url)
        yield page
    assert faults == []
    assert [each for each in asked if not each.startswith(url)] == []
