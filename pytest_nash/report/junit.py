"""A run as JUnit XML, for a command. Under pytest, its own `--junitxml` writes that."""

from pathlib import Path
from xml.etree import ElementTree

from pytest_nash.core.text import visible
from pytest_nash.report.run import RED, Run
from pytest_nash.store.atomic import write_text

NOT_IN_XML = str.maketrans("\ufffe\uffff", "\ufffd\ufffd")


def write(file: Path, run: Run) -> None:
    """Write a test case for each result. One that is undecided counts as skipped, as it has not passed."""
    root = ElementTree.Element("testsuites")
    suite = ElementTree.SubElement(root, "testsuite", name="nash", tests=str(len(run.results)), errors="0")
    for result in run.results:
        case = ElementTree.SubElement(suite, "testcase", classname="nash.compare", name=_safe(result["suite"]))
        message = _safe(result["message"])
        if result["verdict"] != "pass":
            kind = "failure" if result["verdict"] in RED else "skipped"
            ElementTree.SubElement(case, kind, message=message.partition("\n")[0]).text = message
    suite.set("failures", str(len(suite.findall("*/failure"))))
    suite.set("skipped", str(len(suite.findall("*/skipped"))))
    write_text(file, ElementTree.tostring(root, "unicode", xml_declaration=False) + "\n")


def _safe(text: str) -> str:
    return visible(text).translate(NOT_IN_XML)
