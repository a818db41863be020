"""One Chromium for all browser tests, and a fresh page for each. conftest.py offers the fixtures.

`SCREENSHOTS=folder` keeps pictures of each test's last page, at a laptop's width and at a phone's.
"""

import asyncio
import os
import re
import shutil
from urllib.parse import urlsplit

import pytest

from tests.support import SHARED_PROCESSES, leaving_no_process

QUIET = ["--disable-background-networking", "--disable-component-update", "--disable-quic", "--disable-sync"]
LAPTOP, PHONE = {"width": 1440, "height": 900}, {"width": 390, "height": 844}


@pytest.fixture(scope="session")
def browser():
    """Gives Chromium and Playwright's event loop, which counts as running only while a test has a page."""
    from playwright.sync_api import sync_playwright

    with leaving_no_process(), sync_playwright() as playwright:
        SHARED_PROCESSES.add("chromium")  # It starts and ends helper processes at any time.
        chromium = playwright.chromium.launch(executable_path=shutil.which("chromium"), args=QUIET)
        loop = asyncio.get_running_loop()
        asyncio._set_running_loop(None)  # Or no other test could run a loop on this thread.
        yield chromium, loop
        asyncio._set_running_loop(loop)
        chromium.close()
        SHARED_PROCESSES.remove("chromium")


@pytest.fixture
def expect():
    from playwright.sync_api import expect

    expect.set_options(timeout=30_000)
    return expect


@pytest.fixture
def page(browser, request):
    """Fails the test on a script's error, a breach of the page's policy, or a request for another host."""
    (chromium, loop), problems = browser, []
    asyncio._set_running_loop(loop)
    context = chromium.new_context(viewport=LAPTOP)
    try:
        page = context.new_page()
        page.on("pageerror", problems.append)
        page.on(
            "console", lambda it: re.search("Failed to (load|fetch)", it.text) or problems.append(it.text)
        )
        page.on(
            "request", lambda it: urlsplit(it.url).hostname in (None, "127.0.0.1") or problems.append(it.url)
        )
        yield page
        screenshot(page, request.node.name)
        assert page.evaluate("window.struck") is None and page.locator("main img").count() == 0
    finally:
        context.close()
        asyncio._set_running_loop(None)
    assert problems == []


def screenshot(page, name):
    if folder := os.environ.get("SCREENSHOTS"):
        for size, ending in ((PHONE, "-phone"), (LAPTOP, "")):
            page.set_viewport_size(size)
            page.wait_for_timeout(200)  # Charts follow a resize some frames later.
            page.screenshot(path=f"{folder}/{name}{ending}.png", full_page=True)


def trial_ids(page):
    return page.get_by_role("grid", name="Trials").locator(".rows .mono")


def chart(page, label):
    return page.get_by_role("img", name=label, exact=True)
