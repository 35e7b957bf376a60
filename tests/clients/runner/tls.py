"""Makes an authority and certificates with openssl, as an operator would, for mutual TLS."""

import subprocess
from pathlib import Path


def _certificate(folder: Path, name: str, *options: str) -> None:
    command = ["openssl", "req", "-x509", "-newkey", "rsa:2048", "-noenc", "-days", "2"]
    command += ["-subj", f"/CN={name}", "-keyout", f"{name}.key", "-out", f"{name}.pem", *options]
    subprocess.run(command, cwd=folder, check=True, capture_output=True)


def make_certificates(folder: Path) -> None:
    """`ca` signs `broker` and `client`; `stranger` signs itself."""
    signed = ("-CA", "ca.pem", "-CAkey", "ca.key", "-addext", "basicConstraints=CA:FALSE")
    _certificate(folder, "ca")
    _certificate(folder, "stranger")
    _certificate(folder, "client", *signed)
    _certificate(folder, "broker", *signed, "-addext", "subjectAltName=IP:127.0.0.1")


def ringmq_flags(folder: Path) -> list[str]:
    files = {"cert": "broker.pem", "key": "broker.key", "client-ca": "ca.pem"}
    return ["--tls=enforced", *(f"--tls-{flag}={folder / name}" for flag, name in files.items())]


def java_environment(folder: Path) -> dict[str, str]:
    """The client reads these properties once, as its classes load."""
    properties = {
        "tls.enable": "true",
        "tls.test.mode.enable": "false",
        "tls.client.authServer": "true",
        "tls.client.trustCertPath": folder / "ca.pem",
        "tls.client.certPath": folder / "client.pem",
        "tls.client.keyPath": folder / "client.key",
    }
    options = " ".join(f'"-D{name}={value}"' for name, value in properties.items())
    return {"JDK_JAVA_OPTIONS": options}
