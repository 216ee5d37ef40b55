"""The files that an installation writes out, and the configuration that commands find by themselves."""

import pytest
from typer.testing import CliRunner

from needs import ROOT
from quietscan.cli import terminal
from quietscan.cli.main import program
from quietscan.daemon.config.load import ConfigError, load_config
from rig.processes import QUIETSCAN


def run(*arguments, **environment):
    return CliRunner().invoke(program(arguments[0]), arguments, env=environment, catch_exceptions=False).stdout


def test_the_unit_starts_this_installation_and_both_configurations_suit_it(tmp_path):
    assert f"ExecStart={QUIETSCAN} run --config {terminal.INSTALLED_CONFIG}\n" in run("sample", "unit")
    for name in ("config", "hospital"):
        (tmp_path / "config.yaml").write_text(run("sample", name))
        assert load_config(tmp_path / "config.yaml").spool.path.is_relative_to("/var/lib/quietscan")


@pytest.mark.parametrize("file", ["alerts.yml", "prometheus.yml", "dashboard.json"])
def test_the_monitoring_files_are_those_that_the_manual_names(file):
    assert run("sample", file.partition(".")[0]) == (ROOT / "monitoring" / file).read_text()


def test_commands_find_the_installed_configuration_unless_there_is_a_nearer_one(tmp_path, monkeypatch):
    installed = tmp_path / "etc/config.yaml"
    installed.parent.mkdir()
    installed.write_text(run("sample", "config"))
    monkeypatch.setattr(terminal, "INSTALLED_CONFIG", installed)
    monkeypatch.chdir(tmp_path)
    assert run("check", "--no-echo").startswith(f"{installed}: valid")
    for options, environment in ((["-c", "config.yaml"], {}), ([], {"QUIETSCAN_CONFIG": "config.yaml"})):
        with pytest.raises(ConfigError, match=r"^config\.yaml: No such file"):
            run("check", *options, **environment)
    (tmp_path / "config.yaml").write_text(installed.read_text())
    assert run("check", "--no-echo").startswith("config.yaml: valid")
