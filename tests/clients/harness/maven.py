"""Resolves Maven artifacts to a class path."""

import hashlib
import os
import subprocess
import tempfile
from pathlib import Path

from .paths import TARGET

_GOAL = "org.apache.maven.plugins:maven-dependency-plugin:3.6.1:build-classpath"


def class_path(*artifacts: str) -> str:
    """The class path of `group:artifact:version` coordinates and their runtime dependencies.

    Only the first call for a set of coordinates needs the network.
    """
    cache = TARGET / "maven" / hashlib.sha256(" ".join(artifacts).encode()).hexdigest()[:16]
    if not (cache.exists() and all(map(os.path.exists, cache.read_text().split(os.pathsep)))):
        _resolve(artifacts, cache)
    return cache.read_text()


def _resolve(artifacts: tuple[str, ...], cache: Path) -> None:
    print(f"Fetching {', '.join(artifacts)}", flush=True)
    cache.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=cache.parent) as name:
        pom, output = Path(name, "pom.xml"), Path(name, "class-path")
        pom.write_text(_pom(artifacts))
        options = ["-DincludeScope=runtime", f"-Dmdep.outputFile={output}"]
        subprocess.run(["mvn", "--batch-mode", "--quiet", "-f", pom, _GOAL, *options], check=True)
        output.replace(cache)


def _pom(artifacts: tuple[str, ...]) -> str:
    dependencies = "".join(f"<dependency>{_coordinates(each)}</dependency>" for each in artifacts)
    return (
        f"<project><modelVersion>4.0.0</modelVersion>{_coordinates('ringmq:class-path:0')}"
        f"<dependencies>{dependencies}</dependencies></project>"
    )


def _coordinates(artifact: str) -> str:
    group, name, version = artifact.split(":")
    return f"<groupId>{group}</groupId><artifactId>{name}</artifactId><version>{version}</version>"
