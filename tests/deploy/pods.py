"""Has Kubernetes's control plane make the StatefulSet's pods, and runs them in Podman."""

import json
import os
import subprocess
from contextlib import ExitStack
from pathlib import Path
from typing import Any

from engine import eventually, limit_flags, podman, write_secrets
from files import DEPLOY, pod_environment, run

NAMESPACE = "shop"
SERVICE = f"ringmq.{NAMESPACE}.svc"


def make_pods(folder: Path) -> list[Any]:
    """Applies the manifest under the strictest Pod Security Standard, with no node to run it."""
    key, tokens, token = folder / "accounts.key", folder / "tokens.csv", os.urandom(16).hex()
    run("openssl", "genrsa", "-out", key, "2048")
    tokens.write_text(f"{token},test,test,system:masters\n")
    config = folder / "kubeconfig"

    def kubectl(*words: str | Path) -> str:
        return run("kubectl", f"--kubeconfig={config}", f"--cache-dir={folder}/cache", *words)

    def all_pods() -> list[Any]:
        pods: list[Any] = json.loads(kubectl("get", "pods", "--output=json"))["items"]
        assert len(pods) == 3, kubectl("get", "events")
        return pods

    with ExitStack() as running:

        def start(program: str, *flags: str) -> None:
            log = running.enter_context((folder / f"{program}.log").open("w"))
            process = subprocess.Popen([program, *flags], stdout=log, stderr=log)
            running.callback(process.wait)
            running.callback(process.kill)

        start("etcd", f"--data-dir={folder}/etcd")
        start(
            "kube-apiserver",
            "--etcd-servers=http://127.0.0.1:2379",
            "--bind-address=127.0.0.1",
            "--advertise-address=127.0.0.1",
            "--endpoint-reconciler-type=none",
            f"--cert-dir={folder}",
            f"--token-auth-file={tokens}",
            f"--service-account-key-file={key}",
            f"--service-account-signing-key-file={key}",
            "--service-account-issuer=https://localhost",
        )
        server = [
            "--server=https://127.0.0.1:6443",
            f"--certificate-authority={folder}/apiserver.crt",
        ]
        kubectl("config", "set-cluster", "test", *server)
        kubectl("config", "set-credentials", "test", f"--token={token}")
        kubectl(
            "config",
            "set-context",
            "test",
            "--cluster=test",
            "--user=test",
            "--namespace",
            NAMESPACE,
        )
        kubectl("config", "use-context", "test")
        eventually(lambda: kubectl("create", "namespace", NAMESPACE))
        start(
            "kube-controller-manager",
            f"--kubeconfig={config}",
            "--controllers=statefulset,serviceaccount",
            "--leader-elect=false",
            "--secure-port=0",
        )
        kubectl("label", "namespace", NAMESPACE, "pod-security.kubernetes.io/enforce=restricted")
        kubectl(
            "apply", "--validate=strict", "--warnings-as-errors", "-f", DEPLOY / "kubernetes.yaml"
        )
        return eventually(all_pods)


class Node:
    """Does a kubelet's part with Podman. A hosts file stands in for DNS and for the Service."""

    def __init__(self, folder: Path) -> None:
        self.folder, self.hosts_file = folder, folder / "hosts"
        self.addresses: dict[str, str] = {}
        self.hosts_file.write_text("")
        podman("network", "create", "--disable-dns", "pods")

    def publish(self, host: str, pod: str) -> None:
        self.addresses[host] = address_of(pod)
        self.hosts_file.write_text("".join(f"{ip} {name}\n" for name, ip in self.addresses.items()))

    def volume(self, pod: Any, name: str) -> Path:
        (volume,) = [it for it in pod["spec"]["volumes"] if it["name"] == name]
        group = pod["spec"]["securityContext"]["fsGroup"]
        if secret := volume.get("secret"):
            path = self.folder / str(secret["secretName"])
            if not path.exists():
                write_secrets(path, 0, group, secret["defaultMode"])
            return path
        # A new ext4 volume belongs to root, is shared through fsGroup, and is not empty.
        path = self.folder / str(volume["persistentVolumeClaim"]["claimName"])
        for folder in (path, path / "lost+found"):
            folder.mkdir(exist_ok=True)
            os.chown(folder, 0, group)
            folder.chmod(0o2770)
        return path

    def start(self, pod: Any) -> None:
        name, spec = pod["metadata"]["name"], pod["spec"]
        (container,) = spec["containers"]
        user, security = spec["securityContext"], container["securityContext"]
        flags = [
            f"--name={name}",
            f"--hostname={spec['hostname']}",
            f"--user={user['runAsUser']}:{user['runAsGroup']}",
            f"--memory={container['resources']['limits']['memory'].removesuffix('i')}",
            f"--stop-timeout={spec['terminationGracePeriodSeconds']}",
            f"--read-only={security['readOnlyRootFilesystem']}",
            "--read-only-tmpfs=false",
            f"--cap-drop={','.join(security['capabilities']['drop'])}",
            "--security-opt=no-new-privileges",
            f"--security-opt=seccomp={DEPLOY}/seccomp.json",
            "--network=pods",
            "--dns=none",
            "--no-hosts",
            f"--volume={self.hosts_file}:/etc/hosts:ro",
            *limit_flags({"memlock": 8 << 20}),
        ]
        flags += [f"--env={k}={v}" for k, v in pod_environment(container, name, NAMESPACE).items()]
        for mount in container["volumeMounts"]:
            access = "ro" if mount.get("readOnly") else "rw"
            flags.append(
                f"--volume={self.volume(pod, mount['name'])}:{mount['mountPath']}:{access}"
            )
        podman("run", "--detach", *flags, "ringmq")
        # As in a cluster, the name comes only after the pod has an address.
        self.publish(f"{spec['hostname']}.{spec['subdomain']}.{NAMESPACE}.svc", name)


def address_of(container: str) -> str:
    template = "{{range .NetworkSettings.Networks}}{{.IPAddress}}{{end}}"
    return podman("inspect", f"--format={template}", container).strip()


def probe(pod: Any, kind: str) -> None:
    (container,) = pod["spec"]["containers"]
    request = container[kind]["httpGet"]
    (port,) = [it["containerPort"] for it in container["ports"] if it["name"] == request["port"]]
    url = f"http://{address_of(pod['metadata']['name'])}:{port}{request['path']}"
    run(
        "curl",
        "--fail",
        "--noproxy",
        "*",
        "--max-time",
        str(container[kind]["timeoutSeconds"]),
        url,
    )
