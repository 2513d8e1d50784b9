"""The status page in headless Chromium. BERTH_SCREENSHOT=docs/status-page.png keeps a picture."""

import asyncio
import json
import os
import re
import time
from collections import namedtuple

import pytest
from aiohttp import ClientSession, web
from playwright.async_api import Error, expect

from berth import page as status_page
from berth.api.status import Views
from berth.sandbox.kubelet import STOP_SECONDS
from profiles import keys
from tests.support import browser, build, scenes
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


def card(page, name):
    return page.locator(".card", has=page.get_by_role("heading", name=name))


def fact(page, label, section="detail"):
    return page.locator(f"#{section} dt:text-is('{label}') + dd").first


async def is_within_the_width(locator):
    box = await locator.bounding_box()
    return box["x"] >= 0 and box["x"] + box["width"] <= locator.page.viewport_size["width"]


async def style(locator, name):
    return await locator.evaluate("(node, name) => getComputedStyle(node)[name]", name)


async def test_it_shows_the_cluster_and_follows_it(cluster, chromium):
    cluster.namespace = await cluster.add_namespace("ml")
    await scenes.busy_afternoon(cluster)
    [held_rack] = cluster.domains_of("ablation")
    [chat_node, *_] = cluster.nodes_of("chat")

    async with browser.visit(chromium, f"{cluster.box.url('http')}/") as page:
        serving = card(page, "serving")
        await expect(serving).to_contain_text("21 of 16, 5 borrowed")
        await expect(card(page, "research")).to_contain_text("24 held")
        bars = [await serving.locator(f".{part}").bounding_box() for part in ("own", "borrowed")]
        assert bars[0]["width"] / bars[1]["width"] == pytest.approx(16 / 5, rel=0.05)
        await expect(page.locator("#workloads .name a")).to_have_text(
            ["ml/finetune", "ml/rerank", "ml/sweep"]
        )
        await expect(row(page, "finetune")).to_contain_text(re.compile(r"in 1h(29|30)m"))
        await expect(row(page, "sweep")).to_contain_text("the gang has 3 of its 4 members")
        await expect(page.locator(".rack h3")).to_have_text(["r1", "r2", "r3", "r4"])
        await expect(page.locator(".holds")).to_have_text([f"{held_rack}-{n}" for n in (1, 2, 3)])
        used = page.get_by_role("link", name=f"{chat_node}: 7 of 8 gpu used (serving 7)")
        colour = await style(serving.locator(".swatch"), "backgroundColor")
        assert f"{colour} 87.5%" in await style(used, "backgroundImage")
        await expect(page.locator("#history tbody tr").first).to_contain_text("active")
        await expect(page.locator("#observed")).to_be_hidden()
        await expect(page.locator(".period", has_text="ablation")).to_contain_text("must end in 1h")
        await expect(page.locator(".period", has_text="finetune")).to_contain_text("should start")
        await expect(page.locator("#timeline .note")).to_have_text(
            "Not shown: 3 running workloads with no run-time limit; "
            "2 waiting workloads with no estimate."
        )
        await page.locator("#by-queue .day", has=page.locator("i")).last.click()
        await expect(page.locator("#by-queue .quiet")).to_contain_text("research")
        await expect(page.locator("#by-user .day i")).not_to_have_count(0)
        if path := os.environ.get("BERTH_SCREENSHOT"):
            await page.screenshot(path=path, full_page=True)

        await row(page, "finetune").get_by_role("link").click()
        await page.reload()
        answer = await cluster.read("/api/explain?namespace=ml&name=finetune")
        [explained] = json.loads(answer)["workloads"]
        for text in (explained["remedies"][0], *explained["shortages"][0]["short"]):
            await expect(page.locator("#detail")).to_contain_text(text)
        await used.click()
        await fact(page, "On it").get_by_role("link", name="ml/chat").click()
        await expect(fact(page, "Nodes")).to_contain_text(chat_node)
        await page.go_back()
        await expect(page.locator("#detail h2")).to_have_text(chat_node)
        await page.get_by_role("button", name="Close").click()

        await page.get_by_label("Include running").check()
        await cluster.finish("ablation")

        await expect(row(page, "finetune")).to_contain_text(f"in example.com/rack={held_rack}")
        await expect(page.locator(".holds")).to_have_count(0)

        await page.goto(f"{cluster.box.url('http')}/?search=chat")
        await expect(fact(page, "Workloads", "found")).to_have_text("ml/chat running")
        await expect(row(page, "ml/chat").get_by_role("link", name=chat_node)).to_be_visible()
        await cluster.delete("chat-0")
        await expect(row(page, "ml/chat")).to_contain_text("repairing")
        await expect(serving).to_contain_text("2 waiting")


async def test_a_phone_shows_loans_and_preemptions_and_finds_anything(cluster, chromium):
    lender, node, ns = "w" * 66, "aks-gpupool-31415926-vmss-2", cluster.namespace
    await cluster.add_nodes("aks-gpupool-31415926-vmss", nodes=2, gpus=8)
    queues = [build.sharer(lender, 16, reclaim="any"), build.sharer("guest", 0)]
    rules = [build.rule("guest", {"team": "guest"}), build.rule(lender)]
    later = build.reservation("firmware", time.time() + 86400, 600, lead=0)
    cohorts = [build.branch("org", budget={"gpu_hours": 900}), build.branch("all", "org")]
    await cluster.configure(
        config([flavor("any")], queues, rules, cohorts=cohorts, reservations=[later])
    )
    slow = {"notes": {STOP_SECONDS: "600"}, "terminationGracePeriodSeconds": 600}
    await cluster.create(
        *build.gang("lodger", 2, gpu=8, labels={"team": "guest"}, **slow),
        build.job("grid", pod("x", gpu=32), 3),
        build.job("refused", pod("x", priorityClassName="missing"), 1),
        build.job("limited", pod("x"), 1, notes={keys.MAX_RUNTIME: "1s"}),
        pod("done"),
    )
    await cluster.running("lodger", 2)
    await cluster.running("done")
    await cluster.finish("done")
    url, phone = f"{cluster.box.url('http')}/", {"width": 390, "height": 800}

    async with browser.visit(chromium, url, viewport=phone) as page:
        await expect(page.locator(".cohort .cohort .card")).to_have_count(2)
        await expect(page.locator(".cohort").first).to_contain_text("of 900 gpu-hours")
        await expect(card(page, lender)).to_contain_text("16 lent to guest")
        await expect(page.locator(".bar .lent")).to_be_visible()
        await expect(page.locator("#timeline")).to_contain_text("Reservation firmware has 2 nodes")
        await expect(row(page, "job/grid")).to_contain_text("3 pods")

        await cluster.create(pod("owner", gpu=8))
        await scenes.until_held(cluster, "owner")
        await cluster.patch_node(node, {"spec": {"taints": [{"key": "x", "effect": "NoSchedule"}]}})
        await page.goto(f"{url}?by=zone#map")
        await expect(row(page, "lodger", "preemptions")).to_contain_text(f"{ns}/owner")
        await expect(page.locator(".node.tainted")).to_have_text(node)
        await expect(page.locator("#map-title")).to_be_in_viewport()
        name = page.locator(".node span").first
        assert await name.evaluate("name => name.scrollWidth <= name.clientWidth")
        for width in (1280, 390):
            await page.set_viewport_size(phone | {"width": width})
            assert await is_within_the_width(row(page, "job/grid").locator(".reason"))
            assert await page.evaluate("document.documentElement.scrollWidth") <= width

        await row(page, "job/grid").get_by_role("link").click()
        await expect(fact(page, "Share")).to_contain_text("borrows 0% of what all can lend")
        await expect(fact(page, "Budget")).to_contain_text("of 900 gpu-hours this")

        user = (await cluster.workload("owner"))["user"]
        for text, label, opens_to in (
            (f"{ns}/job/grid", "Workloads", "until something is changed"),
            (f"{ns}/job/refused", "No pods", "no PriorityClass"),
            (f"{ns}/job/limited", "No pods", keys.MAX_RUNTIME),
            (f"{ns}/done", "Ended", "has ended"),
            (node, "Nodes", "tainted x"),
            ("guest", "Queues", "Only queue guest"),
            (user, "Users", f"Only user {user}"),
        ):
            await page.locator("#search").fill(text)
            await fact(page, label, "found").get_by_role("link", name=text, exact=True).click()
            await expect(
                page.locator("#detail, #filters").get_by_text(opens_to).first
            ).to_be_visible()
        await page.reload()
        await expect(page.locator("#queue")).to_have_value("guest")


async def test_it_tells_its_age_behind_a_proxy_that_fails(cluster, chromium, aiohttp_server):
    fault, mended = None, asyncio.Event()

    async def relay(request):
        if fault == "hang":
            await mended.wait()
        elif fault:
            return web.Response(status=fault[0], text=fault[1], content_type="text/html")
        async with session.get(cluster.box.url("http") + request.raw_path) as answer:
            body, kind = await answer.read(), answer.content_type
            return web.Response(status=answer.status, body=body, content_type=kind)

    proxy = web.Application()
    proxy.router.add_get("/{path:.*}", relay)
    url = str((await aiohttp_server(proxy)).make_url("/"))

    async with ClientSession() as session, browser.visit(chromium, url) as page:
        age, trouble = page.locator("#age"), page.locator("#trouble")
        await expect(age).to_contain_text("Updated")
        await page.get_by_role("button", name="Pause").click()
        await expect(age).to_have_text(re.compile(r"Paused. Updated [1-9]\d*s ago"))
        await page.get_by_role("button", name="Resume").click()
        for answer, words in (
            ("hang", "slow to answer"),
            ((502, ""), "Berth cannot be reached. (HTTP 502)"),
            ((401, "<h1>Who?</h1>"), "sign in again. (HTTP 401)"),
            ((200, "<h1>Sign in</h1>"), "Something other than Berth answered"),
        ):
            fault = answer
            if fault != "hang":
                mended.set()
            await expect(trouble).to_contain_text(words)
        await expect(age).to_have_text(re.compile(r"Updated \d+s ago"))
        fault = None
        await expect(trouble).to_be_hidden()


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
    engine, views = Bare(planner, time.time), Views(list)
    trial = {"namespace": "trial", "name": "t", "queue": None, "verdict": "refuse"}
    nothing = dict.fromkeys(("nodes", "queues", "users", "owners", "ended"), ())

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
    berth.router.add_get("/api/node", answer(views.node))
    berth.router.add_get("/api/timeline", answer(views.timeline))
    berth.router.add_get("/api/history", fixed({"runs": []}))
    berth.router.add_get("/api/usage", fixed({"rows": [], "since": "2027-01-01T00:00:00Z"}))
    berth.router.add_get("/api/search", fixed(nothing | {"omitted": 0}))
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

        await expect(page.locator("#timeline .bar")).not_to_have_count(0)
        await expect(page.locator("#timeline .note")).to_contain_text("with a later end or start")
        await expect(page.locator("#trouble")).to_be_hidden()

        await page.locator("#search").fill("JOB-5299")
        await expect(page.locator("#workloads .name a")).to_have_text(["ns/job-5299"])

        await page.locator("#by").focus()
        for key in ("Tab", "ArrowDown", "ArrowDown", "ArrowRight"):
            await page.keyboard.press(key)
        await expect(page.locator("#node")).to_contain_text("n41: 1 of 8 gpu used (team-1 1)")
        planner.drop_pod("u41", time.time())
        await expect(page.locator("#node")).to_contain_text("n41: 0 of 8 gpu used")
        await expect(page.locator(".node:focus")).to_have_text("n41")
        await page.keyboard.press("Enter")
        await expect(fact(page, "On it")).to_have_text("nothing")
        await page.keyboard.press("Escape")
        await expect(page.locator(".node:focus")).to_have_text("n41")

        await page.set_viewport_size({"width": 390, "height": 800})
        names = page.locator(".node span:visible")
        await page.locator(".rack[data-title=r1]").get_by_role("button", name="Names").click()
        await expect(names).to_have_text([f"n{number}" for number in range(20, 40)])
        assert "rack=r1" in page.url and await is_within_the_width(names.last)

        await page.locator("#by").select_option("zone")
        await expect(page.locator(".rack h3")).to_have_text(["z0", "z1", "z2"])

        whole = await (await page.request.get(f"{url}api/status")).json()
        assert len(whole["workloads"]) == 5299
