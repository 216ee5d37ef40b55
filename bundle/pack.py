"""Pack a folder of wheels into an archive that installs with no network: pack.py WHEELS OUT

`make bundle` fills the folder first. The archive also holds each wheel's hash, a CycloneDX SBOM and the manual.
"""

import hashlib
import json
import platform
import re
import shutil
import sys
import tarfile
import tempfile
import zipfile
from dataclasses import dataclass
from importlib.metadata import PackageMetadata, PathDistribution
from pathlib import Path
from typing import Any

ROOT = Path(__file__).resolve().parent.parent
PYTHON = "{}.{}".format(*sys.version_info)
# The manual, and the files that it links to.
FOLDERS = ("docs", "examples", "haproxy", "monitoring", "systemd")
FILES = ("README.md", "CHANGELOG.md", "LICENSE")  # not config.yaml, which commands run from here would prefer


def canonical(requirement: str) -> str:
    """The name that a requirement starts with, as PEP 503 writes it."""
    return re.sub(r"[-_.]+", "-", re.split(r"[^\w.-]", requirement)[0]).lower()


def sha256(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


@dataclass(frozen=True)
class Wheel:
    name: str
    version: str
    sha256: str
    metadata: PackageMetadata

    @classmethod
    def at(cls, path: Path) -> "Wheel":
        (folder,) = (entry for entry in zipfile.Path(path).iterdir() if entry.name.endswith(".dist-info"))
        metadata = PathDistribution(folder).metadata
        return cls(canonical(metadata["Name"]), metadata["Version"], sha256(path), metadata)

    @property
    def purl(self) -> str:
        return f"pkg:pypi/{self.name}@{self.version}"

    @property
    def needs(self) -> set[str]:
        required = self.metadata.get_all("Requires-Dist") or ()
        return {canonical(entry) for entry in required if not re.search(r";.*\bextra\b", entry)}

    @property
    def licenses(self) -> list[dict[str, Any]]:
        """Older packages name theirs in classifiers, or in a field that may hold its whole text."""
        if expression := self.metadata.get_all("License-Expression"):
            return [{"expression": expression[0]}]
        classifiers = self.metadata.get_all("Classifier") or ()
        names = [entry.rpartition(" :: ")[2] for entry in classifiers if entry.startswith("License ::")]
        names = names or [text.partition("\n")[0] for text in self.metadata.get_all("License") or ()]
        return [{"license": {"name": name}} for name in names]

    def component(self, kind: str) -> dict[str, Any]:
        named = {"type": kind, "bom-ref": self.purl, "name": self.name, "version": self.version, "purl": self.purl}
        return named | {"hashes": [{"alg": "SHA-256", "content": self.sha256}], "licenses": self.licenses}


def sbom(wheels: dict[str, Wheel]) -> dict[str, Any]:
    return {
        "bomFormat": "CycloneDX",
        "specVersion": "1.5",
        "version": 1,
        "metadata": {"component": wheels["quietscan"].component("application")},
        "components": [wheel.component("library") for name, wheel in wheels.items() if name != "quietscan"],
        "dependencies": [
            {"ref": wheel.purl, "dependsOn": [wheels[name].purl for name in sorted(wheel.needs & wheels.keys())]}
            for wheel in wheels.values()
        ],
    }


def fill(folder: Path, source: Path, wheels: dict[str, Wheel]) -> None:
    shutil.copytree(source, folder / "wheels")
    for name in FOLDERS:
        shutil.copytree(ROOT / name, folder / name)
    for name in FILES:
        shutil.copy(ROOT / name, folder)
    script = (ROOT / "bundle/install.sh").read_text().replace("@VERSION@", PYTHON)
    (folder / "install.sh").write_text(script.replace("@MACHINE@", platform.machine()))
    pins = (f"{wheel.name}=={wheel.version} --hash=sha256:{wheel.sha256}\n" for wheel in wheels.values())
    (folder / "requirements.txt").write_text("".join(pins))
    (folder / "sbom.cdx.json").write_text(json.dumps(sbom(wheels), indent=2) + "\n")
    sums = [f"{sha256(path)}  {path.relative_to(folder)}\n" for path in sorted(folder.rglob("*")) if path.is_file()]
    (folder / "SHA256SUMS").write_text("".join(sums))


def as_roots(entry: tarfile.TarInfo) -> tarfile.TarInfo:
    """Root unpacks it, and must not hand the files to whoever has the builder's user ID on that server."""
    entry.uid, entry.gid, entry.uname, entry.gname = 0, 0, "root", "root"
    entry.mode = 0o755 if entry.isdir() or entry.name.endswith(".sh") else 0o644
    return entry


def pack(source: Path, out: Path) -> Path:
    wheels = {wheel.name: wheel for wheel in map(Wheel.at, sorted(source.glob("*.whl")))}
    name = f"quietscan-{wheels['quietscan'].version}-py{PYTHON}-{platform.machine()}"
    archive = out / f"{name}.tar"  # wheels are compressed already
    out.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory() as scratch, tarfile.open(archive, "w") as tar:
        fill(Path(scratch), source, wheels)
        tar.add(scratch, name, filter=as_roots)
    (out / f"{archive.name}.sha256").write_text(f"{sha256(archive)}  {archive.name}\n")
    return archive


if __name__ == "__main__":
    print(pack(*map(Path, sys.argv[1:])))
