"""`quietscan check`, help and completion."""

import os
import subprocess
import time
from pathlib import Path

import pytest
from pydicom import uid
from pydicom.encaps import encapsulate, generate_frames

from needs import ROOT, program
from quietscan.cli.check import _once_compiled
from quietscan.daemon.config.advice import warnings_about
from quietscan.daemon.config.load import load_config
from rig.catalogue import changed, compressed, ct, ct_series, other, tomo, write_all
from rig.node import CT_RULE, NM_RULE
from rig.processes import QUIETSCAN, quietscan


def test_it_echoes_each_destination_and_explains_each_file(stand):
    destinations = {"pacs": stand.storescp().start().entry(), "viewer": stand.pacs().entry()}
    first = {"CallingAETitle": "CT1", "Modality": "CT", "InstanceNumber": 1}
    rules = [CT_RULE | {"name": "ct1", "match": first, "to": "pacs"}, NM_RULE, {"name": "rest", "match": {}}]
    node = stand.node(destinations=destinations, rules=rules)
    folder = write_all([ct(), tomo(views=12), ct(RescaleType="MGML"), other(), ct(2)], stand.folder / "files")
    done = node.run("check", folder, "--calling", "CT1")
    valid, pacs, viewer, *files = done.stdout.splitlines()
    assert done.returncode == 1 and valid.endswith("valid, with 3 rules and 2 destinations")
    assert pacs.endswith(": answers") and "UNAVAILABLE: connection refused" in viewer
    assert [line.partition(".dcm: ")[2] for line in files] == [
        'rule "ct1": denoised by lc-nlm (adaptive, medium) to pacs; original to pacs',
        'rule "nm": denoised by aar (adaptive, medium) to pacs, viewer; original to pacs, viewer',
        'rule "ct1": passed through unchanged to pacs, because its values are not Hounsfield units or raw counts '
        '(Rescale Type has "MGML")',
        'rule "rest": passed through unchanged to pacs, viewer, because its rule has no filter',
        'rule "rest": as the first file of its series decides, denoised by lc-nlm (adaptive, medium) to pacs; '
        "original to pacs, viewer",
    ]
    assert node.run("check", "--no-echo").returncode == 0 and not node.spool.exists()


def test_every_slice_of_a_series_is_judged_and_decoded_though_one_is_filtered(stand):
    images = ct_series(8)
    changed(images[5], RescaleType="MGML")
    changed(images[7], PixelSpacing=None)
    compressed(images[6], uid.JPEGLosslessSV1)
    images[6].PixelData = encapsulate([next(generate_frames(images[6].PixelData))[:-500]])
    images[6]["PixelData"].is_undefined_length = True
    done = stand.node(stand.pacs()).run("check", "--no-echo", write_all(images, stand.folder / "files"))
    *sound, other_units, damaged, coarse = (line.partition('rule "ct": ')[2] for line in done.stdout.splitlines()[1:])
    assert sound == ["denoised by lc-nlm (adaptive, medium) to pacs; original to pacs"] * 5
    assert "not Hounsfield units" in other_units
    assert damaged.startswith("would be held (a compressed frame")
    assert "its pixels are too large" in coarse


def test_the_time_that_a_first_job_spends_on_compiling_is_not_held_against_its_file():
    timeouts = []

    def job(timeout_s):
        timeouts.append(timeout_s)
        time.sleep(0.02 * (len(timeouts) == 1))
        return len(timeouts)

    assert _once_compiled(job, 0.01) == 2 and timeouts == [600.01, 0.01]
    assert _once_compiled(job, 60) == 3


def test_it_knows_who_would_be_rejected(stand):
    node = stand.node(stand.pacs(), senders=[{"ae_title": "PACS", "address": "127.0.0.1"}])
    folder = write_all([ct(), ct(SOPInstanceUID="1" * 70)], stand.folder / "files")
    for options in (["--calling", "STRANGER"], ["--called", "WRONG"], ["--calling", "PACS", "--address", "127.0.0.2"]):
        assert "would be rejected" in node.run("check", "--no-echo", folder, *options).stderr
    done = node.run("check", "--no-echo", folder, "--calling", "PACS")
    assert done.returncode == 1 and "original to no destination" in done.stdout and "would be refused" in done.stdout


def test_a_bad_config_gets_one_line_from_every_command(stand):
    node = stand.node(stand.pacs(), worker=2)
    for command in (["check"], ["run"], ["queue", "list"]):
        done = node.run(*command)
        assert (done.returncode, done.stderr) == (
            1,
            f'{node.config_path}: worker: unknown key; did you mean "workers"?\n',
        )


def test_it_warns_of_an_unreachable_rule_and_excuses_a_paused_destination(stand):
    heads = {"name": "heads", "match": {"Modality": "CT", "BodyPartExamined": "HEAD"}}
    done = stand.node(destinations={"pacs": stand.pacs().entry(paused=True)}, rules=[CT_RULE, heads]).run("check")
    _, warning, pacs = done.stdout.splitlines()
    assert warning.startswith('WARNING: rule "heads" is unreachable') and 'move it above "ct"' in warning
    assert done.returncode == 0 and "paused; UNAVAILABLE" in pacs


@pytest.mark.parametrize(
    ("rule", "warns"),
    [
        ({"series_description": "{description}"}, True),
        ({"series_description": " {description}."}, True),
        ({"series_description": "{description} {strength}", "filter": "aar", "method": "paper"}, True),
        ({"series_description": "Chest", "match": {"SeriesDescription": "CHEST"}}, True),
        ({"series_description": "{description} {strength}"}, False),
        ({"series_description": "Chest DN", "match": {"SeriesDescription": "Chest*"}}, False),
        ({}, False),
    ],
)
def test_it_warns_of_derived_series_that_are_named_like_their_sources(stand, rule, warns):
    found = warnings_about(load_config(stand.node(stand.pacs(), rules=[CT_RULE | rule]).config_path))
    assert ["just like their sources" in warning for warning in found] == [True] * warns


def test_the_example_for_a_hospital_is_valid_and_draws_no_warning():
    done = quietscan("check", "--no-echo", "--config", ROOT / "examples/hospital.yaml")
    assert done.returncode == 0 and "valid" in done.stdout and "WARNING" not in done.stdout


def test_minus_h_gives_help_at_every_level():
    assert "--install-completion" in quietscan("-h").stdout and "--accession" in quietscan("queue", "drop", "-h").stdout


def test_bash_completes_a_command():
    # A second command, or bash would replace itself with the first and leave no shell to be detected.
    script = 'eval "$(quietscan --show-completion; :)"; COMP_WORDS=(quietscan ch) COMP_CWORD=1; '
    script += '_quietscan_completion quietscan; echo "$COMPREPLY"'
    path = {"PATH": f"{Path(QUIETSCAN).parent}:{os.environ['PATH']}"}
    done = subprocess.run([program("bash"), "-c", script], env=os.environ | path, capture_output=True, text=True)
    assert done.stdout == "check\n", done.stderr
