"""Reads the files in docs/deploy, and runs the programs that check them."""

import re
import subprocess
from pathlib import Path
from typing import Any

import yaml

ROOT = Path(__file__).resolve().parents[2]
DEPLOY = ROOT / "docs/deploy"


def run(*words: str | Path, env: dict[str, str] | None = None, cwd: Path | None = None) -> str:
    """Returns the standard output, or fails with all that the program printed."""
    done = subprocess.run(
        words, env=env, cwd=cwd, stdin=subprocess.DEVNULL, capture_output=True, timeout=300
    )
    if done.returncode:
        printed = (done.stdout + done.stderr).decode()
        raise AssertionError(f"{' '.join(map(str, words))} failed:\n{printed}")
    return done.stdout.decode()


def load(path: Path) -> Any:
    return yaml.safe_load(path.read_text())


def kubernetes_objects() -> list[Any]:
    return list(yaml.safe_load_all((DEPLOY / "kubernetes.yaml").read_text()))


def pod_environment(container: Any, pod: str, namespace: str) -> dict[str, str]:
    """Fills in fields and `$(NAME)` as a kubelet does, but fails on a name that is not set."""
    fields = {"metadata.name": pod, "metadata.namespace": namespace}
    found: dict[str, str] = {}
    for entry in container["env"]:
        if "valueFrom" in entry:
            value = fields[entry["valueFrom"]["fieldRef"]["fieldPath"]]
        else:
            value = re.sub(r"\$\((\w+)\)", lambda name: found[name[1]], entry["value"])
        found[entry["name"]] = value
    return found
