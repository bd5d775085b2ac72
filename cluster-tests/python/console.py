"""Drives the console in headless Chromium.

Usage: console.py URL tour | console.py URL locked ROOT_TOKEN OTHER_TOKEN ROOT_PASSWORD
     | console.py URL lag STUCK_ID "TOPIC CAUSE REASON"... | console.py URL transactions ID
     | console.py URL backups | console.py URL replication
With CONSOLE_SCREENSHOTS=DIR it saves each page there, in light and dark.
"""

import http.server
import json
import os
import re
import shutil
import sys
import threading
import time
from urllib.parse import quote, quote_plus

from playwright.sync_api import expect, sync_playwright

url, scene, *arguments = sys.argv[1:]
# console.rs makes these.
MARKED_TOPIC = '<img src=x onerror="alert(1)"> & 50% #?'
MARKED_PAYLOAD = "<script>alert(2)</script><b>bold</b>"
# Another name once it is decoded a second time.
ENCODED_SUBSCRIPTION = "a+b/c %41"
expect.set_options(timeout=60_000)


def shoot(page, name):
    if directory := os.environ.get("CONSOLE_SCREENSHOTS"):
        for scheme in ["dark", "light"]:
            page.emulate_media(color_scheme=scheme)
            page.screenshot(path=f"{directory}/{name}-{scheme}.png", full_page=True)


def card(page, title):
    return page.get_by_role("region", name=title, exact=True)


def click(within, name):
    within.get_by_role("button", name=name, exact=True).first.click()


def confirm(page, verb):
    click(page.get_by_role("dialog"), verb)
    expect(page.get_by_role("dialog")).to_have_count(0)


def open_topic(page, name):
    page.get_by_role("link", name="Topics").click()
    page.get_by_label("Search").fill(name)
    expect(page.locator("tbody tr")).to_have_count(1)
    page.locator("tbody a").click()
    expect(page.get_by_role("heading", level=1)).to_have_text(name)


def rest(page, method, path, body=None):
    answer = page.request.fetch(
        f"{url}/admin/v2/{path}", method=method, data=body, headers={"x-requested-with": "test"}
    )
    assert answer.ok, answer.text()


def upload_schema(page, topic, fields):
    """Returns the definition."""
    optional = [{"name": it, "type": ["null", "string"], "default": None} for it in fields]
    record = {"type": "record", "name": "Order", "doc": MARKED_PAYLOAD, "fields": optional}
    body = {"type": "AVRO", "schema": json.dumps(record)}
    rest(page, "POST", f"schemas/public/default/{quote(topic, safe='')}/schema", body)
    return body["schema"]


def expect_schemas(page, definitions):
    """Takes them oldest first."""
    shown = card(page, "Schemas")
    expect(shown.locator("pre")).to_have_text(definitions[::-1])
    for version, row in enumerate(reversed(shown.locator("tbody tr").all())):
        year = re.compile(time.strftime("%Y"))
        expect(row.locator("td")).to_have_text([f"{version}", "AVRO", year, definitions[version]])


def cluster(page):
    rows = card(page, "Nodes").locator("tbody tr")
    expect(rows).to_have_count(3)
    expect(rows.filter(has_text="leader")).to_have_count(1)
    expect(rows.filter(has_text="free of")).to_have_count(3)
    expect(card(page, "Nodes")).to_contain_text(re.compile(r"feature level [1-9]", re.IGNORECASE))
    expect(rows.get_by_text(re.compile(r"^\d+\.\d+\.\d+$"))).to_have_count(3)
    for way in ["in", "out"]:
        expect(card(page, "Messages").locator(f".legend .{way}")).to_have_text(re.compile(" [1-9]"))
    expect(card(page, "Nodes")).to_contain_text(re.compile(r"[1-9][\d.]*/s[\d.]+ K?i?B/s"))
    shoot(page, "cluster")


def topics(page):
    page.get_by_role("link", name="Topics").click()
    expect(page.get_by_text("1–50 of 64")).to_be_visible()
    click(page, "Next")
    expect(page.locator("tbody tr")).to_have_count(14)
    click(page, "Backlog")
    expect(page.locator("tbody tr").first).to_contain_text(re.compile("orders.*closed.*200"))
    shoot(page, "topics")
    page.get_by_label("Search").fill("nothing like it")
    expect(page.get_by_text("No topic matches.")).to_be_visible()
    shoot(page, "no-topics")
    page.goto(f"{url}/#/topic?name=persistent://public/default/absent")
    expect(page.get_by_role("alert")).to_contain_text("does not exist")
    shoot(page, "no-topic")


def markup(page):
    topic = f"persistent/public/default/{quote(MARKED_TOPIC, safe='')}"
    twice = quote(quote_plus(ENCODED_SUBSCRIPTION), safe="")
    rest(page, "PUT", f"{topic}/subscription/{twice}")
    rest(page, "POST", f"{topic}/subscription/{twice}/resetcursor/0")
    # Under an unknown name, a peek would show all messages.
    rest(page, "POST", f"{topic}/subscription/{twice}/skip/1")
    open_topic(page, MARKED_TOPIC)
    expect(card(page, "Schemas")).to_contain_text("It has no schema.")
    expect_schemas(page, [upload_schema(page, MARKED_TOPIC, ["id"])])
    expect(card(page, "Subscriptions")).to_contain_text("<u>s</u>")
    payloads = [MARKED_PAYLOAD, "hex: ff 00", "x" * 1024 + "…"]
    for source, shown in [
        (f"backlog of {ENCODED_SUBSCRIPTION}", payloads[1:]),
        ("latest messages", payloads[::-1]),
        ("backlog of <u>s</u>", payloads),
    ]:
        page.get_by_label("Show").select_option(label=source)
        click(page, "Peek")
        expect(card(page, "Messages").locator("pre")).to_have_text(shown)
    expect(card(page, "Messages")).to_contain_text("<i>ké y</i>")
    expect(card(page, "Messages")).to_contain_text("<p> = é</p>")
    shoot(page, "topic")
    click(page, "Unload")
    expect(page.get_by_role("dialog")).to_contain_text(MARKED_TOPIC)
    assert page.locator("main :is(img, script, b, i, u)").count() == 0
    confirm(page, "Unload")
    expect(page.get_by_text("closed", exact=True)).to_be_visible()


def refusal(page):
    open_topic(page, "legacy")
    expect(card(page, "Producers")).to_contain_text("old-till")
    click(page, "Migrate")
    click(page.get_by_role("dialog"), "Migrate")
    expect(page.get_by_role("alert")).to_contain_text('producer "old-till"')
    shoot(page, "refusal")
    click(page, "Cancel")


def scaling(page):
    rest(page, "POST", "namespaces/public/default/maxTopicsPerNamespace", "500")
    rate = {"publishThrottlingRateInMsg": 1000, "publishThrottlingRateInByte": 2048}
    rest(page, "POST", "persistent/public/default/orders/publishRate", rate)
    open_topic(page, "orders")
    limits = ["Publish rate1,000 messages and 2.0 KiB a second", "Topics in the namespace65 of 500"]
    expect(card(page, "Limits").locator("tbody tr")).to_have_text(limits)
    expect(card(page, "Partitions").locator("tbody tr")).to_have_count(2)
    definitions = [upload_schema(page, "orders", ["id"])]
    expect_schemas(page, definitions)
    shoot(page, "partitioned")
    click(page, "Migrate")
    confirm(page, "Migrate")
    dag = card(page, "Key range")
    expect(dag.locator(".active")).to_have_count(2)
    expect(dag.locator(".draining").first).to_contain_text("100 left for billing")
    click(card(page, "Segments").locator("tr", has_text="0–32767"), "Split")
    confirm(page, "Split")
    expect(dag.locator(".active")).to_have_count(3)
    click(page, "Merge with 3")
    confirm(page, "Merge")
    expect(card(page, "Segments").locator("tbody tr").first).to_contain_text("16384–65535")
    widths = sorted(
        it.locator("rect").bounding_box()["width"] for it in dag.locator(".active").all()
    )
    assert [round(it / widths[0]) for it in widths] == [1, 3], widths
    page.get_by_label(re.compile("^In")).select_option(label="segment 0")
    click(page, "Peek")
    expect(card(page, "Messages").locator("pre")).to_have_count(10)
    definitions.append(upload_schema(page, "orders", ["id", "note"]))
    expect_schemas(page, definitions)
    shoot(page, "scalable")
    rest(page, "DELETE", "schemas/public/default/orders/schema")
    expect(card(page, "Schemas")).to_contain_text("It has no schema.")


class Blank(http.server.BaseHTTPRequestHandler):
    def do_GET(self):
        self.send_response(200)
        self.send_header("content-type", "text/html")
        self.end_headers()


def another_site(browser):
    server = http.server.ThreadingHTTPServer(("127.0.0.1", 0), Blank)
    threading.Thread(target=server.serve_forever, daemon=True).start()
    page = browser.new_page()
    page.goto(f"http://127.0.0.1:{server.server_port}/")
    route = f"{url}/admin/v2/scalable/public/default/quiet-00"
    with page.expect_response(f"{route}/migrate") as posted:
        page.set_content(
            f'<form method="post" action="{route}/migrate"><button>Win</button></form>'
        )
        click(page, "Win")
    assert posted.value.status == 403
    page.goto(f"http://127.0.0.1:{server.server_port}/")
    page.evaluate("to => fetch(to, {method: 'POST', mode: 'no-cors'})", f"{route}/migrate")
    assert page.request.get(route, headers={"x-requested-with": "test"}).status == 404
    creating = (
        f"{url}/admin/v2/persistent/public/default/new/partitions?checkAllowAutoCreation=true"
    )
    with page.expect_response(creating) as fetched:
        page.set_content(f'<object data="{creating}"></object>')
    assert fetched.value.status == 403
    with page.expect_console_message(lambda it: "frame-ancestors" in it.text):
        page.set_content(f'<iframe src="{url}/"></iframe>')


def lag(page):
    stuck_id, *cases = arguments
    expect(card(page, "Recent backlog").locator(".legend")).to_have_text(re.compile(" [1-9]"))
    page.get_by_role("link", name="Lag").click()
    rows = page.locator("tbody tr")
    expect(rows).to_have_count(len(cases))
    click(page, "Backlog")
    expect(rows.first).to_contain_text(re.compile("unattended.*no consumer100"))
    shoot(page, "lag")
    for case in cases:
        topic, cause, reason = case.split(" ", 2)
        page.get_by_role("link", name="Lag").click()
        rows.get_by_role("link", name=topic).click()
        why = card(page, "Why they lag").locator("tbody tr")
        found = why.filter(has=page.get_by_text(cause.lower().replace("_", " "), exact=True))
        expect(found.first).to_contain_text(reason)
    expect(found).to_contain_text(re.compile(f"{stuck_id}key <b>order.7</b>worker"))
    expect(card(page, "Recent backlog").locator(".legend")).to_have_text("while loaded 1")
    shoot(page, "stuck")


def transactions(page):
    [held_by] = arguments
    page.get_by_role("link", name="Transactions").click()
    expect(page.locator("tbody tr")).to_have_text(re.compile(f"{held_by}open.*10 min"))
    open_topic(page, "t")
    card(page, "Why they lag").get_by_role("link", name=held_by).click()
    parts = card(page, "What it has done").locator("tbody tr")
    expect(parts).to_have_text(re.compile(r"persistent://public/default/t2\d+:\d+<u>s</u>: 1"))
    shoot(page, "transaction")
    click(page, "Abort")
    confirm(page, "Abort")
    expect(page.locator("tbody tr")).to_contain_text("aborted")
    page.get_by_role("link", name="Transactions").click()
    expect(page.locator("main")).to_contain_text("No transaction is open.")


def replication(page):
    page.get_by_role("link", name="Replication").click()
    expect(page.locator("main")).to_contain_text("Peers of east")
    expect(page.locator("tbody tr")).to_have_text(re.compile(r"west\s*down\s*7.*127\."))
    shoot(page, "replication")


def backups(page):
    page.get_by_role("link", name="Backups").click()
    expect(page.locator("main")).to_contain_text("There is no backup yet.")
    click(page, "Back up now")
    confirm(page, "Back up")
    expect(page.locator("tbody tr")).to_have_text(re.compile("complete.*never"))
    expect(page.get_by_role("button", name="Back up now")).to_be_visible()
    click(page, "Verify")
    confirm(page, "Verify")
    expect(page.locator("tbody tr")).not_to_contain_text("never")
    shoot(page, "backups")
    click(page, "Delete")
    confirm(page, "Delete")
    expect(page.locator("main")).to_contain_text("There is no backup yet.")


def sign_in(page, token):
    page.get_by_label("Token").fill(token)
    click(page, "Sign in")


def sign_in_as(page, user, password):
    page.get_by_label("User").fill(user)
    page.get_by_label("Password").fill(password)
    click(page, "Sign in as this user")


def audit(page, token):
    headers = {"x-requested-with": "test", "authorization": f"Bearer {token}"}
    topics = f"{url}/admin/v2/persistent/public/default"
    for name in [quote(MARKED_TOPIC, safe=""), *range(200)]:
        assert page.request.put(f"{topics}/{name}", headers=headers).ok
    rows = page.locator("tbody tr")
    page.get_by_label("Outcome").select_option("refused")
    expect(rows.filter(has_text="read_audit").first).to_contain_text(re.compile("app.*refused"))
    shoot(page, "audit")
    page.get_by_label("Outcome").select_option("ok")
    for newest in [199, 99]:
        expect(rows.first).to_contain_text(f"create_topicpersistent://public/default/{newest}ok")
        click(page, "Older")
    expect(rows.first).to_contain_text(MARKED_TOPIC)
    assert page.locator("main img").count() == 0
    page.get_by_label("Action").fill("grant")
    page.keyboard.press("Enter")
    expect(rows).to_have_text([re.compile("root.*set_grantpublic/defaultok")])


def locked(page):
    root, other, password = arguments
    sign_in(page, "nonsense")
    expect(page.get_by_role("alert")).to_contain_text("token")
    shoot(page, "sign-in")
    sign_in(page, other)
    expect(page.get_by_role("alert")).to_contain_text("not a super-user")
    page.get_by_role("link", name="Topics").click()
    page.get_by_label("Namespace").fill("public/default")
    page.keyboard.press("Enter")
    expect(page.get_by_text("No topic matches.")).to_be_visible()
    page.get_by_role("link", name="Audit").click()
    expect(page.get_by_role("alert")).to_contain_text("may not consume")
    click(page, "Sign out")
    sign_in(page, root)
    audit(page, root)
    page.get_by_role("link", name="Cluster").click()
    expect(card(page, "Nodes")).to_contain_text("leader")
    click(page, "Sign out")
    sign_in_as(page, "root", "wrong")
    expect(page.get_by_role("alert")).to_contain_text("password is wrong")
    sign_in_as(page, "root", password)
    expect(card(page, "Nodes")).to_contain_text("leader")


with sync_playwright() as playwright:
    browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
    page = browser.new_page(viewport={"width": 1280, "height": 760})
    page.set_default_timeout(60_000)
    faults = []
    page.on("pageerror", faults.append)
    page.on("dialog", faults.append)
    page.on("console", lambda it: it.text.startswith("Failed to load") or faults.append(it.text))
    page.on("request", lambda it: it.url.startswith(url) or faults.append(it.url))
    page.goto(url)
    try:
        tour = [cluster, topics, markup, refusal, scaling]
        single = [locked, lag, transactions, replication, backups]
        scenes = {"tour": tour} | {it.__name__: [it] for it in single}
        for step in scenes[scene]:
            step(page)
        if scene == "tour":
            another_site(browser)
    finally:
        print(faults, page.locator("main").inner_text(), file=sys.stderr)
    assert faults == []
