#!/usr/bin/env python3
"""Builds the image, and runs one broker, the Compose file and the StatefulSet's pods in Podman.

CI does not run this. It needs root, target/venv/bin/python, and these programs: podman, runc,
netavark, aardvark-dns, iptables, mmdebstrap, podman-compose, curl, etcd, kubectl, kube-apiserver
and kube-controller-manager. It keeps its images in target/deploy, and all traffic in a network
namespace of its own. RINGMQ_BINARY names the program for the image, by default target/debug/ringmq.
Arguments are unittest's.
"""

import json
import os
import shutil
import sys
import unittest
from pathlib import Path

import engine
import pods
from engine import WORK, eventually, podman
from files import DEPLOY, ROOT, load, run

BINARY = Path(os.environ.get("RINGMQ_BINARY", ROOT / "target/debug/ringmq"))
BASE = WORK / "bookworm.tar"
USER = 987


def setUpModule() -> None:
    run("ip", "link", "set", "lo", "up")
    engine.configure()
    engine.build_image(BASE, BINARY)


def ringmq(container: str, words: str) -> str:
    return podman("exec", container, "ringmq", *words.split())


def leader_once_in_step(container: str) -> str:
    members = json.loads(eventually(lambda: ringmq(container, "cluster members --wait 5s --json")))
    assert [member["state"] for member in members] == ["in-step"] * 3, members
    (leader,) = [member["member"] for member in members if member["role"] == "leader"]
    return str(leader).removesuffix(":10912")


class Containers(unittest.TestCase):
    def setUp(self) -> None:
        self.folder = WORK / "scratch"
        shutil.rmtree(self.folder, ignore_errors=True)
        self.folder.mkdir()
        self.addCleanup(engine.remove_containers)

    def check_messages(self, container: str) -> None:
        printed = ringmq(container, "consume orders --from start --raw")
        self.assertEqual(printed.split(), ["before", "after"])

    def check_clean_stop(self, container: str) -> None:
        podman("stop", "--time=60", container)
        self.assertEqual(podman("inspect", "--format={{.State.ExitCode}}", container).strip(), "0")

    def test_one_broker_keeps_its_messages_from_one_container_to_the_next(self) -> None:
        for body in ("before", "after"):
            podman(
                *["run", "--detach", "--name=ringmq", "--memory=1g", "--cap-drop=ALL"],
                f"--security-opt=seccomp={DEPLOY}/seccomp.json",
                "--security-opt=no-new-privileges",
                *engine.limit_flags({"memlock": 64 << 20}),
                "--volume=ringmq:/var/lib/ringmq",
                *[f"--publish=127.0.0.1:{port}:{port}" for port in (9876, 10911)],
                *["--env=RINGMQ_ADVERTISE=127.0.0.1", "--env=RINGMQ_ALLOW_ANONYMOUS=true"],
                "ringmq",
            )
            eventually(lambda: run(BINARY, "status"))
            ringmq("ringmq", "doctor")
            run(BINARY, "send", "orders", "--queue=0", body)
            if body == "after":
                self.check_messages("ringmq")
            self.check_clean_stop("ringmq")
            podman("rm", "ringmq")

    def test_the_engines_own_profile_denies_io_uring(self) -> None:
        with self.assertRaisesRegex(AssertionError, "the kernel refused io_uring"):
            podman("run", "--network=none", "--env=RINGMQ_ALLOW_ANONYMOUS=true", "ringmq")

    def test_the_compose_set_survives_the_loss_of_its_leader(self) -> None:
        for name in ("compose.yaml", "seccomp.json"):
            shutil.copy(DEPLOY / name, self.folder)
        engine.write_secrets(self.folder / "secrets", USER, 0, 0o600)
        services = load(DEPLOY / "compose.yaml")["services"]
        limits = {
            name: {"ulimits": engine.allowed_limits(it["ulimits"])} for name, it in services.items()
        }
        (self.folder / "limits.json").write_text(json.dumps({"services": limits}))
        run(
            "podman-compose", "-f", "compose.yaml", "-f", "limits.json", "up", "-d", cwd=self.folder
        )
        members = {pods.address_of(f"ringmq_{name}_1"): f"ringmq_{name}_1" for name in services}

        leader = members.pop(leader_once_in_step("ringmq_one_1"))
        survivor, other = members.values()
        ringmq(survivor, "topic create orders --queues 1")
        ringmq(survivor, "send orders before")
        podman("stop", "--time=0", leader)
        eventually(lambda: ringmq(survivor, "send orders after"))
        self.check_messages(survivor)
        podman("healthcheck", "run", survivor)

        podman("start", leader)
        leader_once_in_step(leader)
        for container in (leader, other):
            self.check_clean_stop(container)
        # Without a majority, the last member is not healthy.
        eventually(
            lambda: self.assertRaises(AssertionError, podman, "healthcheck", "run", survivor)
        )

    def test_the_stateful_sets_pods_survive_the_loss_of_their_leader(self) -> None:
        members = {pod["metadata"]["name"]: pod for pod in pods.make_pods(self.folder)}
        node = pods.Node(self.folder)

        def wait_until_ready(name: str) -> None:
            eventually(lambda: pods.probe(members[name], "readinessProbe"))
            pods.probe(members[name], "livenessProbe")

        for pod in members.values():
            node.start(pod)
        for name in members:
            wait_until_ready(name)
        leader = leader_once_in_step("ringmq-0").split(".")[0]
        survivor = min(members.keys() - {leader})
        node.publish(pods.SERVICE, survivor)
        ringmq(survivor, "doctor")
        ringmq(survivor, "topic create orders --queues 1")
        ringmq(survivor, "send orders before")
        old_address = pods.address_of(leader)
        podman("rm", "--force", "--time=0", leader)
        eventually(lambda: ringmq(survivor, "send orders after"))
        self.check_messages(survivor)

        # The old leader comes back on an empty volume, and the others as in a rolling update.
        shutil.rmtree(node.volume(members[leader], "data"))
        node.start(members[leader])
        self.assertNotEqual(pods.address_of(leader), old_address)
        wait_until_ready(leader)
        leader_once_in_step(leader)
        for name in members.keys() - {leader}:
            node.publish(pods.SERVICE, leader)
            self.check_clean_stop(name)
            podman("rm", name)
            node.start(members[name])
            wait_until_ready(name)
        leader_once_in_step(leader)
        self.check_messages(leader)


if __name__ == "__main__":
    if "IN_OWN_NETWORK" not in os.environ:
        if not BASE.exists():
            WORK.mkdir(parents=True, exist_ok=True)
            run("mmdebstrap", "--variant=minbase", "bookworm", WORK / "unfinished.tar")
            (WORK / "unfinished.tar").rename(BASE)
        os.environ["IN_OWN_NETWORK"] = "1"
        os.execvp("unshare", ["unshare", "--net", "--mount", sys.executable, *sys.argv])
    unittest.main()
