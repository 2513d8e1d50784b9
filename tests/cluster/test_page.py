"""The status page in headless Chromium. BERTH_SCREENSHOT=docs/status-page.png keeps a picture."""

import os
import re
import time
from collections import namedtuple

import pytest
from aiohttp import web
from playwright.async_api import Error, expect

from berth import page as status_page
from berth.api.status import Views
from profiles import keys
from tests.support import browser, scenes
from tests.support.build import config, flavor, pod, queue

MARKUP = "<img src=x onerror=alert(1)>"
Bare = namedtuple("Bare", "planner clock")
"""All that the views need of an engine."""


@pytest.fixture(scope="module")
async def chromium():
    async with browser.chromium() as started:
        yield started


def row(page, text, section="workloads"):
    return page.locator(f"#{section} tbody tr", has_text=text)


async def style(locator, name):
    return await locator.evaluate("(node, name) => getComputedStyle(node)[name]", name)


async def test_it_shows_the_cluster_and_follows_it(cluster, chromium):
    cluster.namespace = await cluster.add_namespace("ml")
    await scenes.busy_afternoon(cluster)
    [held_rack] = cluster.domains_of("ablation")
    [chat_node, *_] = cluster.nodes_of("chat")

    async with browser.visit(chromium, f"{cluster.box.url('http')}/") as page:
        serving = page.locator(".card", has_text="serving")
        await expect(serving).to_contain_text("21 of 16, 5 borrowed")
        await expect(page.locator(".card", has_text="research")).to_contain_text("24 held")
        bars = [await serving.locator(f".{part}").bounding_box() for part in ("own", "borrowed")]
        assert bars[0]["width"] / bars[1]["width"] == pytest.approx(16 / 5, rel=0.05)
        await expect(page.locator("#workloads .name")).to_have_text(
            ["ml/finetune", "ml/rerank", "ml/sweep"]
        )
        await expect(row(page, "finetune")).to_contain_text(re.compile(r"in 1h(29|30)m"))
        await expect(row(page, "sweep")).to_contain_text("the gang has 3 of its 4 members")
        await expect(page.locator(".rack h3")).to_have_text(["r1", "r2", "r3", "r4"])
        await expect(page.locator(".holds")).to_have_text([f"{held_rack}-{n}" for n in (1, 2, 3)])
        used = page.get_by_role("img", name=f"{chat_node}: 7 of 8 gpu used (serving 7)")
        colour = await style(serving.locator(".swatch"), "backgroundColor")
        assert f"{colour} 87.5%" in await style(used, "backgroundImage")
        await expect(page.locator("#history tbody tr").first).to_contain_text("active")
        await expect(page.locator("#observed")).to_be_hidden()
        if path := os.environ.get("BERTH_SCREENSHOT"):
            await page.screenshot(path=path, full_page=True)

        await page.get_by_label("Include running").check()
        await cluster.finish("ablation")

        await expect(row(page, "finetune")).to_contain_text(f"in example.com/rack={held_rack}")
        await expect(page.locator(".holds")).to_have_count(0)


async def test_markup_stays_text_and_an_outage_is_told(cluster, chromium):
    await cluster.configure(config([flavor("f")], [queue(MARKUP, {"f": {"gpu": 0}})]))
    await cluster.create(pod("odd", gpu=1))
    await cluster.patch_pod("odd", {"metadata": {"annotations": {keys.MAX_RUNTIME: MARKUP}}})
    await cluster.waits("odd", keys.MAX_RUNTIME)

    async with browser.visit(chromium, f"{cluster.box.url('http')}/") as page:
        await expect(row(page, "odd").locator(".reason")).to_contain_text(MARKUP)
        await expect(page.locator(".card h3")).to_have_text(MARKUP)
        await expect(page.locator("#queue option").last).to_have_text(MARKUP)
        await expect(page.locator("main img")).to_have_count(0)

        await cluster.box.stop_berth()
        await expect(page.locator("#trouble")).to_contain_text("Berth does not answer")
        await expect(row(page, "odd")).to_be_visible()
        await cluster.restart_berth()
        await expect(page.locator("#trouble")).to_be_hidden()

    page = await chromium.new_page()
    await page.goto(cluster.box.url("http"))
    with pytest.raises(Error, match="TrustedHTML"):
        await page.evaluate("text => document.body.innerHTML = text", MARKUP)
    await page.close()


async def test_5000_nodes_can_be_searched_and_walked_by_keyboard_under_a_prefix(
    chromium, aiohttp_server
):
    """The real views, on a planner that was told of the nodes directly."""
    planner = scenes.crowd(nodes=5000, running=5000, waiting=300, now=time.time())
    engine, views = Bare(planner, time.time), Views()
    trial = {"namespace": "trial", "name": "t", "queue": None, "verdict": "refuse"}

    def answer(view):
        async def handle(request):
            return await view(engine, request)

        return handle

    def fixed(data):
        async def handle(_):
            return web.json_response(data)

        return handle

    berth, proxy = web.Application(), web.Application()
    berth.router.add_get("/api/status", answer(views.status))
    berth.router.add_get("/api/map", answer(views.map))
    berth.router.add_get("/api/observed", fixed({"observed": [trial | {"reason": MARKUP}]}))
    berth.router.add_get("/api/versions", fixed({"versions": [], "refused": MARKUP}))
    status_page.add_to(berth)
    proxy.add_subapp("/tools/berth/", berth)
    url = str((await aiohttp_server(proxy)).make_url("/tools/berth/"))

    async with browser.visit(chromium, url, color_scheme="dark") as page:
        await expect(page.locator(".node")).to_have_count(5000)
        await expect(page.locator(".rack")).to_have_count(250)
        await expect(page.locator("#workloads tbody tr")).to_have_count(100)
        await expect(page.locator("#workloads .note")).to_contain_text("And 200 more")
        await expect(row(page, "trial/t", "observed")).to_contain_text(f"refuse{MARKUP}")
        await expect(page.locator("#history .alarm")).to_contain_text(MARKUP)
        assert await style(page.locator("body"), "backgroundColor") == "rgb(17, 21, 28)"

        await page.locator("#search").fill("JOB-5299")
        await expect(page.locator("#workloads .name")).to_have_text(["ns/job-5299"])

        await page.locator("#by").focus()
        for key in ("Tab", "ArrowDown", "ArrowDown", "ArrowRight"):
            await page.keyboard.press(key)
        await expect(page.locator("#node")).to_contain_text("n41: 1 of 8 gpu used (team-1 1)")
        planner.drop_pod("u41", time.time())
        await expect(page.locator("#node")).to_contain_text("n41: 0 of 8 gpu used")
        await expect(page.locator(".node:focus")).to_have_text("n41")

        await page.locator("#by").select_option("zone")
        await expect(page.locator(".rack h3")).to_have_text(["z0", "z1", "z2"])

        whole = await (await page.request.get(f"{url}api/status")).json()
        assert len(whole["workloads"]) == 5299
