"""`quietscan check`."""

from rig.catalogue import ct, other, tomo, write_all
from rig.node import CT_RULE, NM_RULE


def test_it_echoes_each_destination_and_explains_each_file(stand):
    destinations = {"pacs": stand.storescp().start().entry(), "viewer": stand.pacs().entry()}
    rules = [CT_RULE | {"name": "ct1", "match": {"CallingAETitle": "CT1", "Modality": "CT"}, "to": "pacs"}, NM_RULE]
    node = stand.node(destinations=destinations, rules=rules)
    folder = write_all([ct(), tomo(), ct(RescaleType="MGML"), other()], stand.folder / "files")
    done = node.run("check", folder, "--calling", "CT1")
    valid, pacs, viewer, *files = done.stdout.splitlines()
    assert done.returncode == 1 and valid.endswith("valid, with 2 rules and 2 destinations")
    assert pacs.endswith(": answers") and "UNAVAILABLE: connection refused" in viewer
    assert [line.partition(".dcm: ")[2] for line in files] == [
        'rule "ct1": denoised by lc-nlm (adaptive, medium) to pacs; original to pacs',
        'rule "nm": denoised by aar (adaptive) to pacs, viewer; original to pacs, viewer',
        'rule "ct1": passed through unchanged to pacs, because its values are not Hounsfield units or raw counts',
        "passed through unchanged to pacs, viewer, because no rule matches it",
    ]
    assert node.run("check", "--no-echo").returncode == 0 and not node.spool.exists()


def test_it_knows_what_the_door_would_do(stand):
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
