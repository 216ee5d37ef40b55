"""A throwaway certificate authority."""

import subprocess

from needs import program


class Authority:
    def __init__(self, folder, name):
        self.folder, self.name = folder, name
        self.certificate = self._make(name)["certificate"]

    def issue(self, name, valid_for="IP:127.0.0.1"):
        """The `tls` keys for a peer that trusts this authority."""
        signing = ["-CA", self.certificate, "-CAkey", self.folder / f"{self.name}.key"]
        extensions = ["-addext", f"subjectAltName={valid_for}", "-addext", "basicConstraints=CA:FALSE"]
        return self._make(f"{self.name}-{name}", *signing, *extensions) | {"ca": self.certificate}

    def _make(self, name, *options):
        certificate, key = str(self.folder / f"{name}.pem"), str(self.folder / f"{name}.key")
        request = ["req", "-x509", "-newkey", "rsa:2048", "-nodes", "-days", "2", "-subj", f"/CN={name}"]
        command = [program("openssl"), *request, "-out", certificate, "-keyout", key, *options]
        subprocess.run(command, check=True, capture_output=True, timeout=60)
        return {"certificate": certificate, "key": key}
