"""`quietscan sample`: the files that a site needs beside the program, for a server that has no checkout.

In a checkout each is a link to the file that the manual names. A wheel holds copies.
"""

import shlex
import sys
import sysconfig
from importlib.resources import files
from pathlib import Path
from typing import Annotated, Literal

import typer

Name = Literal["unit", "config", "hospital", "alerts", "prometheus", "dashboard"]
_FILES: dict[Name, str] = {
    "unit": "quietscan.service",
    "config": "config.yaml",
    "hospital": "hospital.yaml",
    "alerts": "alerts.yml",
    "prometheus": "prometheus.yml",
    "dashboard": "dashboard.json",
}


def sample(name: Annotated[Name, typer.Argument(help="Which file.")]) -> None:
    """Print the systemd unit, a configuration to start from, or the files for Prometheus and Grafana."""
    content = files(__name__).joinpath(_FILES[name]).read_text(encoding="utf-8")
    if name == "unit":
        program = Path(sysconfig.get_path("scripts"), "quietscan")
        content = content.replace("/opt/quietscan/bin/quietscan", shlex.quote(str(program)))
    elif name == "config":
        content = content.replace("./spool", "/var/lib/quietscan/spool")  # where the unit lets the node write
    sys.stdout.buffer.write(content.encode())
