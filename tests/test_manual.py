"""The manual is true: its examples run, its links lead somewhere, and its tables match the node."""

import re
import shlex

import pytest
import yaml
from pydicom.pixels import get_decoder
from pydicom.uid import UID, AllTransferSyntaxes, CTImageStorage, ImplicitVRLittleEndian
from pynetdicom.presentation import AllStoragePresentationContexts

from needs import ROOT
from quietscan.daemon.config import peers, rules, schema
from quietscan.daemon.config.fields import Section
from quietscan.daemon.config.load import load_config
from quietscan.daemon.denoise.eligibility import SkipReason
from quietscan.daemon.denoise.table import FILTERS
from quietscan.daemon.observe.metrics import REFUSALS
from quietscan.daemon.receive.admission import STORAGE_CLASSES, STORAGE_ROOT, SYNTAX_RANKS
from quietscan.daemon.spool.records import Cause
from rig.catalogue import ct, ct_series, write_all
from rig.certificates import Authority
from rig.manual import PAGES, blocks, page, rows
from rig.processes import quietscan
from rig.scripted import Scanner, send


def test_every_configuration_example_loads(tmp_path):
    authority = Authority(tmp_path, "hospital-ca")
    for kind, path in authority.issue("node").items():
        if kind != "ca":
            (tmp_path / f"node.{'pem' if kind == 'certificate' else 'key'}").symlink_to(path)
    shipped = yaml.safe_load((ROOT / "config.yaml").read_text())
    examples = [yaml.safe_load(block) for path in PAGES for block in blocks("yaml", path.read_text())]
    assert len(examples) >= 7
    assert shipped in examples
    for example in examples:
        for rule in example.get("rules", ()):
            rule.pop("database", None)  # its own test builds one
        (tmp_path / "config.yaml").write_text(yaml.safe_dump(shipped | example))
        assert load_config(tmp_path / "config.yaml").destinations


def test_every_key_and_every_reason_is_documented():
    sections = [kind for module in (peers, rules, schema) for kind in vars(module).values() if isinstance(kind, type)]
    keys = {key for kind in sections if issubclass(kind, Section) for key in kind.model_fields}
    assert keys <= set(re.findall(r"\w+", " ".join(re.findall("`+(.*?)`+", page("configuration.md"), re.S))))
    assert {row[0] for row in rows("The queue", page("operations.md"))} == set(Cause)
    assert all(f"`{reason}`" in page("runbook.md") for reason in REFUSALS)


def test_the_command_examples_run(stand):
    refusing = stand.pacs(lambda event: 0xC000).start()
    node = stand.node(destinations={"old-pacs": refusing.entry()}, rules=[]).start()
    send(node, [ct(AccessionNumber="A1234", StudyInstanceUID="1.2.3.4")])
    node.settle()
    node.reload(destinations={"old-pacs": refusing.entry(), "pacs": refusing.entry()})
    write_all(ct_series(2), node.folder / "scans")
    lines = [
        line for name in ("commands.md", "operations.md") for line in "".join(blocks("sh", page(name))).splitlines()
    ]
    runnable = [line for line in lines if re.match("quietscan (queue|check|denoise|history)", line)]
    commands = [shlex.split(line.replace("/etc/quietscan/", ""))[1:] for line in runnable]
    assert {command[0] for command in commands} == {"queue", "check", "denoise", "history"}
    for command in commands:
        node.settle()
        done = quietscan(*command, cwd=node.folder)
        assert done.returncode == 0, (command, done.stderr)
    assert node.items() == []


def test_the_library_examples_run():
    names = {}
    for path in PAGES:
        for block in blocks("python", path.read_text()):
            exec(block, names.setdefault(path.name, {}))
    assert names["commands.md"]["hu"].std() < names["commands.md"]["volume"].std()
    assert names["commands.md"]["counts"].shape == (60, 64, 64)


@pytest.mark.parametrize("path", PAGES, ids=lambda path: path.name)
def test_every_link_leads_somewhere(path):
    for file, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", path.read_text()):
        target = path.parent / file if file else path
        assert target.exists(), file
        if anchor:
            headings = re.findall("^#+ (.*)", target.read_text(), re.M)
            assert anchor in [re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings]


def is_decoded(syntax):
    try:
        return get_decoder(syntax).is_available
    except NotImplementedError:
        return False


def listed_syntaxes(statement):
    """Each one's rank, and whether it is decoded. The table gives only the ends of the UIDs."""
    listed = {}
    for rank, decoded, names in re.findall(r"^\| (\d) \| (yes|no) \| (.*)", statement, re.M):
        fragmentable = re.findall("`(.*?)`", re.sub("^.*?(?=MPEG2)|(?<=fragmentable).*", "", names))
        ends = re.findall("`(.*?)`", names) + [f"{end}.1" for end in fragmentable if "fragmentable" in names]
        listed |= {ImplicitVRLittleEndian + end: (int(rank), decoded == "yes") for end in ends or [""]}
    return listed


def test_the_conformance_statements_tables_are_what_a_running_node_accepts(stand):
    statement, node = page("conformance.md"), stand.node(stand.pacs()).start()
    services, syntaxes = rows("Network services", statement), listed_syntaxes(statement)
    assert syntaxes == {
        syntax: (number, is_decoded(syntax)) for number, rank in enumerate(SYNTAX_RANKS, start=1) for syntax in rank
    }
    assert rows("What is filtered", statement) == [
        *([sop_class, sop_class.name, name] for name, adapter in FILTERS.items() for sop_class in adapter.classes),
        *([reason, reason.explanation] for reason in SkipReason),
    ]
    assert all(UID(row[0]).name == row[1] for row in services)
    assert {row[0] for row in services[2:]} == {
        entry for entry in STORAGE_CLASSES if not entry.startswith(STORAGE_ROOT)
    }

    def accepted(classes, syntax):
        with Scanner(node, classes, syntax) as scanner:
            return {sop_class for sop_class in classes if scanner.association.context(sop_class, syntax)}

    assert {s for s in AllTransferSyntaxes if accepted([CTImageStorage], s)} == syntaxes.keys()
    classes = sorted({row[0] for row in services} | {entry.abstract_syntax for entry in AllStoragePresentationContexts})
    taken = accepted(classes[:100], ImplicitVRLittleEndian) | accepted(classes[100:], ImplicitVRLittleEndian)
    assert set(classes) - taken == {row[0] for row in services if row[-1] == "if configured"}
