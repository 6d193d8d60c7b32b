"""Made-up secrets are planted, and then looked for in all that a run prints, posts and stores."""

import json
import re
import shlex
import sys
import traceback
from base64 import b64encode
from urllib.parse import quote

import pytest
from huggingface_hub import constants

import pytest_nash
from pytest_nash.config import settings
from pytest_nash.core import secrets, stored_secrets
from pytest_nash.hardware import latency
from pytest_nash.runner import quality_item
from tests.chat_server import ChatServer, completion
from tests.project import jsonl
from tests.server import closed_url

KEY = "sk-kEy1head/kEy1tail"
PASSWORD = "pAss2head/pAss2tail"
SIGNATURE = "sIg3head/sIg3tail"
TOKEN = "tOk4head/tOk4tail"
INHERITED = "vAr5head/vAr5tail"
HOOK = "/hooks/hOok6head/hOok6tail"
PLANTED = re.compile(r"\w+\d(?:head|tail)|" + b64encode(f"me:{PASSWORD}".encode()).decode()[4:20])
PROGRAM = """\
import json, os, sys, time
secrets = " ".join([*sys.argv[1:], os.environ["OPENAI_API_KEY"], os.environ["SERVICE_TOKEN"]])
print("started with", secrets, file=sys.stderr, flush=True)
for line in sys.stdin:
    outputs = json.loads(line)["inputs"]
    FAULT
    print(json.dumps({"outputs": outputs}), flush=True)
"""


def command(token=TOKEN):
    return f"--nash-model=command:{shlex.quote(sys.executable)} -S serve.py --api-key {token}"


class Watched:
    """A project with every output turned on."""

    def __init__(self, project, server):
        self.project = project
        self.server = server

    def run(self, *args):
        loud = ["-vv", "-rA", "--showlocals", "--log-cli-level=DEBUG", "--junitxml=junit.xml"]
        run = self.project.run(*loud, "-k", "quality", *args)
        assert self.leaks(run.text) == []
        return run

    def leaks(self, printed):
        texts = {"printed": printed, "posted": b"".join(self.server.bodies).decode()}
        for file in self.project.path.rglob("*"):
            if file.is_file() and file.suffix != ".yaml":
                texts[str(file)] = f"{file.relative_to(self.project.path)} {file.read_text(errors='replace')}"
        return [(place, match[0]) for place, text in texts.items() for match in PLANTED.finditer(text)]


@pytest.fixture
def watched(scripted, server, monkeypatch):
    monkeypatch.setattr(secrets, "_values", set())
    monkeypatch.setattr(secrets, "_commands", {})
    variables = {"OPENAI_API_KEY": KEY, "SERVICE_TOKEN": INHERITED, "NASH_WEBHOOK": server.url + HOOK}
    variables |= {"GITHUB_ACTIONS": "true", "GITHUB_STEP_SUMMARY": str(scripted.path / "step.md")}
    for name, value in variables.items():
        monkeypatch.setenv(name, value)
    scripted.options = ["-p", "tests.scripted", "--nash-model=script:dense", "--nash-method=none"]
    scripted.write("suites/validation.jsonl", jsonl(scripted.rows[:8]))
    scripted.write("serve.py", PROGRAM.replace("FAULT", "pass"))
    return Watched(scripted, server)


@pytest.mark.parametrize(
    "answer",
    [
        (401, json.dumps({"error": KEY}).replace("/", "\\/").encode()),
        (500, ("x" * 285 + KEY.replace("/", "\\u002f")).encode()),
        (200, f"<a href='?key={quote(KEY, safe='')}'>".encode()),
        completion(KEY, "abort"),
    ],
)
def test_a_server_that_repeats_its_key_in_an_error(watched, answer):
    with ChatServer(lambda body: answer) as chat:
        assert "***" in watched.run(f"--nash-model={chat.name}").results[0]["message"]


def test_a_key_in_a_completion_is_scored_as_it_came_and_never_kept(watched, monkeypatch):
    watched.project.suite("strategies: [{name: vote, self_consistency: {samples: 2}}]")
    with ChatServer(lambda body: completion(f"{body['messages'][0]['content']} {KEY}")) as chat:
        options = [f"--nash-model={chat.name}", "--nash-cache-calls=label", "--nash-update"]
        scores = [watched.run(*options).results[0]["metrics"] for _ in range(2)]
        assert " ***" in next(watched.project.path.glob("report/examples/*")).read_text()
        monkeypatch.delenv("OPENAI_API_KEY")
        secrets._values.clear()
        assert scores == [watched.project.quality(*options).results[0]["metrics"]] * 2


def test_a_baseline_that_keeps_outputs_keeps_no_key(watched, monkeypatch):
    suite = watched.project.path / "suites/toy.yaml"
    suite.write_text(suite.read_text().replace("reference: target\n", ""))
    link = "https://example.com/watch?v=a1B2c3D4&key=blue"
    watched.project.models["dense"] = lambda text: f"{text} {link} {KEY}"
    watched.run("--nash-update")
    [stored] = watched.project.baselines().values()
    assert all(text.endswith(f" {link} ***") for text in watched.project.stored_column("text"))
    monkeypatch.setenv("OPENAI_API_KEY", TOKEN)
    watched.project.models["dense"] = lambda text: f"{text} {link} {TOKEN}"
    [result] = watched.run().results
    assert (result["verdict"], result["metrics"]["rougeL"]["pruned"]) == ("pass", 1)
    assert result["baseline"]["content"]["summary"] == json.loads(stored)["summary"]


@pytest.mark.parametrize(
    "fault",
    [
        "sys.exit('x' * 265 + secrets)",
        "print('x' * 180, secrets)",
        "outputs = secrets",
        "print(secrets[:-3], end='', file=sys.stderr, flush=True); os.kill(os.getpid(), 9)",
    ],
)
def test_a_program_that_repeats_its_secrets(watched, fault):
    watched.project.write("serve.py", PROGRAM.replace("FAULT", fault))
    assert "started with --api-key *** *** ***" in watched.run(command()).results[0]["message"]


@pytest.mark.parametrize("line", [f"KEY={TOKEN} serve", f"serve --token={TOKEN} 'open"])
def test_a_program_that_cannot_start(watched, line):
    assert "=*** " in watched.run(f"--nash-model=command:{line}").text


def test_a_rotated_token_changes_nothing(watched, monkeypatch):
    monkeypatch.setattr(latency, "seconds", lambda work, device: 1.0)
    monkeypatch.setattr("pytest_benchmark.plugin.get_cpu_info", dict)  # it takes a second
    first = watched.run(command(), "--nash-update", "-k", "", "--benchmark-json=benchmark.json")
    assert "api-key" in (watched.project.path / "benchmark.json").read_text()
    second = watched.run(command("nEw7head/nEw7tail"), "-k", "")
    assert [row["id"] for row in first.results] == [row["id"] for row in second.results]
    assert [(row["verdict"], row["changed"]) for row in second.results] == [("pass", {})] * 2


@pytest.mark.parametrize("name", [[], ["--nash-name=mine"]])
def test_a_baseline_that_holds_a_secret_is_named_without_it(watched, monkeypatch, name):
    project = watched.project
    with monkeypatch.context() as unmasked:
        unmasked.setattr(settings, "masked_command", str)
        unmasked.setattr(secrets, "_masked", lambda text, values: text)
        project.quality(
            command("oLd8head/oLd8tail-and-longer-than-a-name-may-be"), "--nash-update", *name, folder="old"
        )
    assert "oLd8head" in b"".join(project.baselines().values()).decode()

    def forgetting(step, *args):
        secrets._values.clear()
        secrets._commands.clear()
        return step(*args)

    run = forgetting(project.quality, command(), *name)
    assert run.verdicts == ["pass" if name else "new"]
    assert "holds a secret from a command line. Revoke the secret, delete that folder" in run.text
    accepted = forgetting(project.nash, "accept", "old", "--all")
    assert (accepted.exit_code, "holds a secret" in accepted.output) == (1, True)
    forgetting(project.nash, "report", "old", "--out=report/again")
    compared = forgetting(project.nash, "compare", "old", "report")
    written = [file.read_text() for file in project.path.glob("report/**/*.*")]
    assert PLANTED.findall("".join([run.text, accepted.output, compared.output, *written])) == []


@pytest.mark.parametrize("fault", ["refused", "no suffix", "closed", "broken off", "redirected", "no URL", "no YAML"])
def test_a_download_that_fails(watched, server, fault):
    host = (closed_url() if fault == "closed" else server.url).removeprefix("http://")
    password = PASSWORD if fault == "no URL" else quote(PASSWORD, safe="")
    url = f"http://me:{password}@{host}/{'rows' if fault == 'no suffix' else 'rows.jsonl'}?sig={quote(SIGNATURE)}"
    server.files["/rows.jsonl"] = b"{}"
    server.broken["/rows.jsonl"] = {"refused": 403, "redirected": 302}.get(fault, 200)
    server.missing_bytes = 10 if fault == "broken off" else 0
    watched.project.suite(files=f"{{validation: {url}" if fault == "no YAML" else f"{{validation: '{url}'}}")
    fetched = watched.project.nash("fetch", "suites", "--cache=cache")
    assert (fetched.exit_code, watched.leaks(fetched.output)) == (1, [])
    secrets._values.clear()
    run = watched.run()
    assert run.code != 0
    assert host in run.text or fault == "no YAML"


def test_a_hub_that_refuses_its_token(watched, server, monkeypatch):
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", False)
    monkeypatch.setattr(constants, "ENDPOINT", server.url.replace("//", f"//me:{quote(PASSWORD, safe='')}@"))
    monkeypatch.setattr("huggingface_hub.get_token", lambda: TOKEN)
    watched.project.suite()
    suite = watched.project.path / "suites/toy.yaml"
    suite.write_text(re.sub("files: .*", "hub: org/private", suite.read_text()))
    server.statuses = [401]
    assert "answered 401" in watched.run().text
    assert secrets.masked(TOKEN) == "***"


def broken(item):
    padded = ["x" * 95 + TOKEN + "x" * 300]  # pytest clips a local in the middle of the token
    raise ValueError(f"{KEY} {len(padded)}")


def test_an_unexpected_traceback(watched, monkeypatch):
    monkeypatch.setattr(quality_item, "run", broken)
    watched.project.write("suites/test_with_a_secret.py", "def test_quality(nash): nash.evaluate('suites/toy.yaml')")
    assert watched.run(command(), "--verbosity=0").text.count("E       ValueError: *** 1") >= 2


def test_the_python_api_and_the_command(watched):
    def refuse(text):
        raise ValueError(f"wrong key {KEY}")

    watched.project.models["dense"] = refuse
    with pytest.raises(pytest_nash.NashError) as caught:
        plugins = [sys.modules["tests.scripted"]]
        pytest_nash.evaluate("script:dense", "suites/toy.yaml", method="none", cache="cache", plugins=plugins)
    url = f"{closed_url()}/rows.csv?sig={SIGNATURE}"
    printed = [*traceback.format_exception(caught.value), watched.project.nash("init", url).output]
    assert "wrong key ***" in str(caught.value)
    assert watched.leaks("".join(printed)) == []


def test_nothing_reorders_a_line(watched):
    kept = "שלום می\u200cخواهم 👩\u200d💻"
    controls = "\u202a\u202b\u202c\u202d\u202e\u2066\u2067\u2068\u2069\u2028\u2029"
    project = watched.project
    project.write("suites/validation.jsonl", jsonl(row | {"id": f"{kept}{controls}!"} for row in project.rows))
    project.quality("--nash-update", folder="before")
    project.models["dense"] = lambda text: f"{kept}{controls}!"
    shown = [watched.run().text, project.nash("compare", "before", "report").output]
    shown += [(project.path / name).read_text() for name in ("report/report.html", "report/summary.md", "junit.xml")]
    for text in shown:
        assert set(controls).isdisjoint(text)
        assert f"{kept}\\u202a" in text


@pytest.mark.parametrize("kept", range(8, 22))
def test_a_secret_in_an_old_results_name_is_masked_wherever_the_name_was_cut(monkeypatch, kept):
    monkeypatch.setattr(secrets, "_values", set())
    monkeypatch.setattr(secrets, "_commands", {})
    secret = "oLd8tail-none-of-it-shows"
    name = f"command-serve---api-key-{secret[:kept]}".rstrip("-")
    baseline = {"file": f"{name}/toy/a.json", "content": {"provenance": {"path": f"command:serve --api-key {secret}"}}}
    stored_secrets.remember_result({"verdict": "new", "variant": f"{name}-none", "baseline": baseline})
    assert PLANTED.findall(secrets.masked(f"baselines/{name}/toy, quality[{name}-none]")) == []
