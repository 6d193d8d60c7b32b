import json
import shlex
import subprocess
import sys
import time

import psutil
import pytest

import pytest_nash
from pytest_nash.backends.external import command

PROGRAM = """\
import json, os, subprocess, sys, time
child = subprocess.Popen([sys.executable, "-S", "-c", "import time; time.sleep(600)"])
print(os.getpid(), child.pid, file=open("pids", "a"), flush=True)
for number, line in enumerate(sys.stdin):
    request = json.loads(line)
    answer = {"outputs": request["inputs"]}
    if number == 2:
        FAULT
    print(json.dumps(answer), flush=True)
"""
COMMAND = f"command:{shlex.quote(sys.executable)} 'my model.py'"


@pytest.fixture
def program(scripted):
    scripted.options = [f"--nash-model={COMMAND}", "--nash-method=none"]
    return lambda fault="pass": scripted.write("my model.py", PROGRAM.replace("FAULT", fault))


def survivors(project):
    """A killed orphan is a zombie until the system reaps it."""

    def alive(pid):
        try:
            return psutil.Process(pid).status() != psutil.STATUS_ZOMBIE
        except psutil.NoSuchProcess:
            return False

    pids, deadline = list(map(int, (project.path / "pids").read_text().split())), time.monotonic() + 10
    while (left := list(filter(alive, pids))) and time.monotonic() < deadline:
        time.sleep(0.02)
    return left


def test_one_process_serves_the_run_and_ends_with_it(scripted, program):
    program("json.dump(request, open('request', 'w'))")
    run = scripted.run("--nash-update", "--nash-strict", device="auto")
    assert (run.verdicts, run.results[0]["metrics"]["rougeL"]["pruned"]) == (["new", "new"], 1)
    assert (len((scripted.path / "pids").read_text().splitlines()), survivors(scripted)) == (1, [])
    assert json.loads((scripted.path / "request").read_text())["max_new_tokens"] == 6
    assert not (scripted.path / "cache/outputs").exists()


def test_only_a_request_for_samples_has_seeds(scripted, program):
    program("json.dump(request, open('request', 'w'))")
    scripted.run("-k", "quality")
    request = json.loads((scripted.path / "request").read_text())
    assert request["temperature"] == 0
    assert "seeds" not in request
    scripted.suite("strategies: [{name: vote, self_consistency: {samples: 4, temperature: 0.5}}]")
    scripted.run("-k", "quality")
    request = json.loads((scripted.path / "request").read_text())
    assert (request["temperature"], len(set(request["seeds"]))) == (0.5, len(request["inputs"]))


@pytest.mark.parametrize(
    ("fault", "message"),
    [
        (
            "sys.exit('no weights')",
            "ended with exit code 1. It must stay up, and answer each line.\n  stderr    no weights",
        ),
        ("os.kill(os.getpid(), 9)", "was killed by signal 9"),
        ("time.sleep(600)", "gave no answer in 1 s"),
        ("child.kill(); os.close(1); time.sleep(600)", "closed its standard output"),
        ("answer['outputs'].pop()", "gave 7 output(s) for 8 input(s)"),
        ("answer['outputs'][0] = None", "It must answer with one line"),
        ("answer = {'error': 'out of luck'}", "out of luck"),
        ("print('loading...')", "wrote 'loading...'"),
        ("sys.stdout.buffer.write(b'\\xff\\n')", "It must answer with one line"),
    ],
)
def test_a_fault_is_an_error_that_names_the_program_and_leaves_no_process(
    scripted, program, monkeypatch, fault, message
):
    monkeypatch.setattr("pytest_nash.backends.external.program.GRACE_S", 0.25)
    monkeypatch.setattr("pytest_nash.backends.external.child.GRACE_S", 0.25)
    program(fault)
    timeout = 1 if "no answer" in message else 3
    run = scripted.quality("--nash-update", f"--nash-timeout={timeout}")
    assert (run.verdicts, scripted.baselines(), survivors(scripted)) == (["error"], {}, [])
    assert run.results[0]["message"].startswith(f"toy: the program {COMMAND} ")
    assert message in run.results[0]["message"]


def test_a_program_that_never_reads_cannot_block_a_long_request(scripted, program, monkeypatch):
    monkeypatch.setattr("pytest_nash.backends.external.program.GRACE_S", 0.25)
    monkeypatch.setattr("pytest_nash.backends.external.child.GRACE_S", 0.25)
    scripted.write("my model.py", "import time; time.sleep(600)")
    scripted.suite(prompt='"' + "{text} " * 2000 + '"')
    assert "gave no answer in 0.2 s" in scripted.quality("--nash-timeout=0.2").text


def test_only_windows_keeps_backslashes():
    line = r'C:\tools\serve.exe --x "a b" \\host\share#1 "C:\My Models\"'
    assert command.split(line, windows=True) == [
        r"C:\tools\serve.exe",
        "--x",
        "a b",
        r"\\host\share#1",
        "C:\\My Models\\",
    ]
    assert command.split(r"serve a\ b 'c d' #e", windows=False) == ["serve", "a b", "c d", "#e"]


def test_no_shell_is_involved(scripted, program):
    assert "cannot be started" in scripted.quality("--nash-model=command:absent; touch made").text
    assert not (scripted.path / "made").exists()


def test_a_program_ends_even_if_the_run_is_killed(scripted, program):
    program("os.kill(os.getppid(), 9); time.sleep(600)")
    asker = (
        "from pytest_nash.backends.external.program import Program; import sys\n"
        "program = Program([sys.executable, 'my model.py'], '.')\n"
        "while True: program.ask(b'{\"inputs\": []}', 60)"
    )
    assert subprocess.run([sys.executable, "-c", asker], cwd=scripted.path, check=False).returncode == -9
    assert survivors(scripted) == []


def test_evaluate_stops_it_too(scripted, program):
    program()
    result = pytest_nash.evaluate(COMMAND, "suites/toy.yaml", method="none", cache="cache")
    assert (result.score.estimate.value, result.score.retention, survivors(scripted)) == (1, None, [])


def test_beside_a_checkpoint_it_gets_that_ones_prompt(project):
    project.write("my model.py", PROGRAM.replace("FAULT", "pass"))
    project.suite(prompt='{flan-t5: "{text}", default: "bal {text}"}')
    [result] = project.quality(f"--nash-candidate={COMMAND}").results
    assert result["baseline"]["content"]["provenance"]["candidate_prompt"] == "{text}"
