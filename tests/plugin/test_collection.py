import os
import subprocess
import sys

from tests.project import ROOT

HEAVY = {"torch", "transformers", "datasets", "nltk", "scipy"}
SPY = """
import sys, pytest
code = pytest.main(sys.argv[1:])
print("imported", *{name.partition(".")[0] for name in sys.modules})
sys.exit(code)
"""


def spy(folder, *args):
    """pytest's output in a new process, and the packages that it imported."""
    environment = os.environ | {"PYTHONPATH": str(ROOT), "CI": "true"}
    printed = subprocess.check_output([sys.executable, "-c", SPY, *args], cwd=folder, env=environment, text=True)
    output, _, imported = printed.rpartition("imported")
    return output, set(imported.split())


def test_collecting_the_shipped_suites_imports_no_torch():
    output, imported = spy(ROOT, "--collect-only", "-q", "suites/", "--nash-model=t5-base", "--sparsity=0.6")
    assert "suites/samsum.yaml::quality[t5-base-nash-0.6]\nsuites/samsum.yaml::speed[t5-base-nash-0.6]" in output
    assert "26 tests collected" in output
    assert not imported & HEAVY


def test_an_unrelated_project_runs_as_if_the_plugin_were_absent(empty_project):
    empty_project.write("conftest.py", "def pytest_addoption(parser):\n    parser.addoption('--sparsity', type=int)")
    empty_project.write("test_it.py", "def test_it(request):\n    assert request.config.option.sparsity == 60")
    empty_project.write("template.yaml", "{{ not: [yaml\n  nash: 1\nnashville: 2")
    (empty_project.path / "binary.yml").write_bytes(b"\xff\x00\x80")
    before = set(empty_project.path.iterdir())
    output, imported = spy(empty_project.path, "-p", "pytest_nash.plugin", "-q", "--sparsity=60")
    assert "1 passed" in output
    assert "nash" not in output
    assert not imported & {*HEAVY, "pydantic", "numpy"}
    assert {path.name for path in set(empty_project.path.iterdir()) - before} <= {
        ".pytest_cache",
        "__pycache__",
        ".benchmarks",
    }


def test_a_bad_suite_is_a_collection_error_without_a_traceback(project):
    project.suite("gates: {min_retension: 0.9}")
    run = project.run()
    assert run.code == 2
    run.outcome.stdout.fnmatch_lines(["*toy.yaml:8: unknown key 'gates.min_retension'. Did you mean 'min_retention'?"])
    assert "pydantic" not in run.text


def test_two_suites_cannot_share_a_name(project):
    project.suite(name="deeper/toy")
    assert "would share baselines" in project.run().text
