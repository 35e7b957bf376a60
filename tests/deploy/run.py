#!/usr/bin/env python3
"""Checks the alerts, the dashboard and the container files in docs/deploy, and starts no container.

Run it with target/venv/bin/python, which .ci/run sets up. It needs `promtool` on the PATH, and
target/debug/ringmq. Arguments are unittest's.
"""

import json
import re
import sys
import tempfile
import unittest
from pathlib import Path
from typing import Any

from files import DEPLOY, ROOT, kubernetes_objects, load, pod_environment, run

TOOLS = Path(sys.executable).parent
ALERT_TESTS = ROOT / "tests/deploy/alerts_test.yaml"
# The broker puts the first three on every sample, and Prometheus adds the others.
COMMON_LABELS = {"cluster", "node_type", "node_id", "job", "instance"}
COMMAND_VARIABLES = {"RINGMQ_USER", "RINGMQ_SECRET_FILE"}


def alerts() -> list[Any]:
    return [rule for group in load(DEPLOY / "alerts.yaml")["groups"] for rule in group["rules"]]


def dashboard() -> Any:
    return json.loads((DEPLOY / "grafana.json").read_text())


def panel_queries() -> list[Any]:
    return [target for panel in dashboard()["panels"] for target in panel.get("targets", [])]


def documented_metrics() -> dict[str, set[str]]:
    """The labels of each series that the reference lists."""
    metrics = {"up": COMMON_LABELS}
    labels: set[str] = set()
    for line in (ROOT / "docs/reference/metrics.md").read_text().splitlines():
        row = re.fullmatch(r"\| (`[^|]*) \|([^|]*)\|(.*)\|", line)
        if not row:
            continue
        if row[2].strip() != "the same":
            labels = set(re.findall(r"`(\w+)`", row[2]))
        for name in re.findall(r"`(\w+)`", row[1]):
            metrics[name] = labels | COMMON_LABELS
            if name.startswith("rocketmq_") and labels & {"topic", "consumer_group"}:
                metrics[name].add("is_system")
            if "histogram" in row[3].lower():
                metrics[f"{name}_bucket"] = metrics[name] | {"le"}
    return metrics


def names_in(query: str) -> tuple[set[str], set[str]]:
    """The metrics and the labels that a PromQL query names."""
    query = re.sub(r'"[^"]*"|\[[^]]*\]', "", query)
    label_lists = r"\{[^}]*\}|\b(?:by|without|on|ignoring) \([^)]*\)"
    labels = re.findall(r"\b[a-z_]\w*", " ".join(re.findall(label_lists, query)))
    # A word before a bracket is a function.
    words = re.findall(r"\b[a-z_]\w*\b(?!\s*\()", re.sub(label_lists, "", query))
    keywords = {"and", "or", "unless", "by", "without", "on", "ignoring"}
    return set(words) - keywords, set(labels) - keywords


class Monitoring(unittest.TestCase):
    maxDiff = None

    def test_the_alerts_pass_their_unit_tests(self) -> None:
        run("promtool", "check", "rules", "--lint-fatal", DEPLOY / "alerts.yaml")
        run("promtool", "test", "rules", ALERT_TESTS)

    def test_each_alert_is_tested_both_quiet_and_firing(self) -> None:
        checks = [check for test in load(ALERT_TESTS)["tests"] for check in test["alert_rule_test"]]
        tested = {(check["alertname"], bool(check["exp_alerts"])) for check in checks}
        needed = {(rule["alert"], fires) for rule in alerts() for fires in (False, True)}
        self.assertEqual(tested, needed)

    def test_the_guide_lists_each_alert(self) -> None:
        listed = re.findall(
            r"^\| `(Ringmq\w+)`", (ROOT / "docs/guides/alerts.md").read_text(), re.M
        )
        self.assertEqual(listed, [rule["alert"] for rule in alerts()])

    def test_prometheus_parses_each_query_of_the_dashboard(self) -> None:
        queries = [query["expr"].replace("$__rate_interval", "1m") for query in panel_queries()]
        rules = [{"record": f"query_{at}", "expr": query} for at, query in enumerate(queries)]
        with tempfile.NamedTemporaryFile("w") as file:
            json.dump({"groups": [{"name": "dashboard", "rules": rules}]}, file)
            file.flush()
            run("promtool", "check", "rules", file.name)

    def test_each_metric_and_label_is_in_the_reference(self) -> None:
        # Each query, with the text that shows its labels.
        queries = [(rule["expr"], rule["annotations"]["summary"]) for rule in alerts()]
        queries += [(query["expr"], query.get("legendFormat", "")) for query in panel_queries()]
        for variable in dashboard()["templating"]["list"]:
            if found := re.fullmatch(r"label_values\((.*), (\w+)\)", variable["query"]):
                queries.append((found[1], "{{" + found[2] + "}}"))

        documented, unknown = documented_metrics(), set[str]()
        for query, text in queries:
            metrics, labels = names_in(query)
            self.assertTrue(metrics, query)
            labels.update(re.findall(r"\{\{ ?(?:\$labels\.)?(\w+) ?\}\}", text))
            if missing := metrics - documented.keys():
                unknown |= missing
                continue
            known = {label for metric in metrics for label in documented[metric]}
            unknown.update(f"the label {label} in {query}" for label in labels - known)
        self.assertEqual(sorted(unknown), [], "docs/reference/metrics.md lacks these")


class Containers(unittest.TestCase):
    def check_settings(self, environment: dict[str, str], secrets: Path) -> None:
        """The broker passes over a variable that it does not know, so a typo would not show."""
        with tempfile.NamedTemporaryFile("w") as secret:
            print("a secret that is long enough", file=secret, flush=True)
            mounted = {str(secrets / name): secret.name for name in ("admin", "peer")}
            local = {name: mounted.get(value, value) for name, value in environment.items()}
            settings = json.loads(run(ROOT / "target/debug/ringmq", "config", "--json", env=local))
        sources = {setting["source"] for setting in settings}
        given = {name for name in environment if name.startswith("RINGMQ_")}
        self.assertEqual(given - sources, COMMAND_VARIABLES)

    def test_the_compose_file_fits_the_specification(self) -> None:
        schema = "--builtin-schema=vendor.compose-spec"
        run(TOOLS / "check-jsonschema", schema, DEPLOY / "compose.yaml")

    def test_the_compose_file_starts_each_peer_on_a_volume_of_its_own(self) -> None:
        compose = load(DEPLOY / "compose.yaml")
        services = compose["services"].values()
        addresses = [service["networks"]["default"]["ipv4_address"] for service in services]
        for service, address, volume in zip(services, addresses, compose["volumes"], strict=True):
            # Outside its container, the broker cannot find itself by its address.
            environment = {**service["environment"], "RINGMQ_LISTEN": address}
            self.check_settings(environment, Path("/run/secrets"))
            self.assertEqual(environment["RINGMQ_PEERS"].split(","), addresses)
            self.assertEqual(service["volumes"], [f"{volume}:/var/lib/ringmq"])

    def test_the_kubernetes_objects_fit_their_schemas(self) -> None:
        printed = run(TOOLS / "kubernetes-validate", "--strict", DEPLOY / "kubernetes.yaml")
        # An object of an unknown kind is only a warning.
        self.assertEqual(printed.count(" passed "), len(kubernetes_objects()), printed)

    def test_the_stateful_set_starts_each_peer(self) -> None:
        (members,) = [it for it in kubernetes_objects() if it["kind"] == "StatefulSet"]
        spec = members["spec"]
        pods = [f"{members['metadata']['name']}-{number}" for number in range(spec["replicas"])]
        hosts = [f"{pod}.{spec['serviceName']}.shop.svc" for pod in pods]
        (container,) = spec["template"]["spec"]["containers"]
        mounts = {mount["name"]: Path(mount["mountPath"]) for mount in container["volumeMounts"]}
        for pod, host in zip(pods, hosts, strict=True):
            environment = pod_environment(container, pod, "shop")
            self.check_settings(environment, mounts["secrets"])
            self.assertEqual(environment["RINGMQ_PEERS"].split(","), hosts)
            self.assertEqual(environment["RINGMQ_ADVERTISE"], host)


if __name__ == "__main__":
    unittest.main()
