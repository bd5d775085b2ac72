"""Checks the alert rules and the dashboard against running nodes."""

import json
import re
from typing import Any
from urllib.parse import urlencode

from commands import ROOT, eventually, expect, get, get_json
from stack import NODES, Stack

ALERTS = ROOT / "deploy/prometheus/alerts.yml"
DASHBOARD = ROOT / "deploy/grafana/dashboard.json"
# Pending or firing, but for those that tell of this host's disk and load rather than of the nodes.
RAISED_ALERTS = 'ALERTS{alertname!~"GemingaDiskLow|GemingaSlowPublishes"}'


def panel_queries() -> list[str]:
    panels = json.loads(DASHBOARD.read_text())["panels"]
    return [target["expr"] for panel in panels for target in panel["targets"]]


def check_series_are_exported(stack: Stack) -> int:
    text = "\n".join([ALERTS.read_text(), *panel_queries()])
    named = set(re.findall(r"\b(?:geminga|pulsar)_\w+", text))
    expect(named, "the rules and the dashboard name no series")
    scraped = "\n".join(get(stack.url(node, "metrics")) for node in NODES)
    missing = named - set(re.findall(r"(?m)^\w+", scraped))
    expect(not missing, f"no node exports {', '.join(sorted(missing))}")
    return len(named)


def check_prometheus(stack: Stack) -> int:
    api = f"http://{stack.published('prometheus', 9090)}/api/v1"

    def results(query: str) -> list[dict[str, Any]]:
        # Grafana would fill this in.
        query = query.replace("$__rate_interval", "1m")
        return get_json(f"{api}/query?{urlencode({'query': query})}")["data"]["result"]

    def values(query: str) -> list[str]:
        return [it["value"][1] for it in results(query) if it["value"][1] != "NaN"]

    def alerts_are_quiet() -> bool:
        raised = sorted({it["metric"]["alertname"] for it in results(RAISED_ALERTS)})
        expect(not raised, ", ".join(raised))
        return True

    def rules_are_evaluated() -> bool:
        rules = [
            it for group in get_json(f"{api}/rules")["data"]["groups"] for it in group["rules"]
        ]
        return [it["health"] for it in rules] == ["ok"] * ALERTS.read_text().count("- alert:")

    eventually("Prometheus to scrape every node", lambda: values("sum(up)") == [str(len(NODES))])
    eventually("Prometheus to evaluate every rule", rules_are_evaluated)
    queries = panel_queries()
    for query in queries:
        eventually(f"data for {query}", lambda query=query: values(query))
    eventually("every alert to be quiet", alerts_are_quiet)
    return len(queries)
