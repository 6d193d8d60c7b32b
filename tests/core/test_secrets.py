"""What is taken for a secret, and what is not. Every secret here is made up."""

import html
import json
import traceback
from base64 import b64encode
from pathlib import Path
from urllib.parse import quote

import pytest

from pytest_nash.backends.external.child import KEPT_LOG, _Log
from pytest_nash.config.settings import Settings
from pytest_nash.core import secrets
from pytest_nash.core.errors import NashError
from pytest_nash.core.model import ModelSpec
from pytest_nash.core.text import clipped, sanitize
from pytest_nash.store.atomic import write_text

KEY = "mAde/up+K3y&0f=7he/tesTs"


@pytest.fixture(autouse=True)
def only_this_key(monkeypatch):
    monkeypatch.setattr(secrets, "_values", set())
    monkeypatch.setattr(secrets, "_commands", {})
    monkeypatch.setenv("OPENAI_API_KEY", KEY)


@pytest.mark.parametrize(
    "line",
    [
        "serve --api-key SECRET --max-tokens 64",
        "serve --token=SECRET",
        "serve -password SECRET",
        "serve --wandb-key SECRET",
        "env KEY=SECRET serve",
        "docker run --env=DB_PASSWORD=SECRET -e HF_TOKEN=SECRET image",
        "proxy -H 'Authorization: Bearer SECRET' -H X-Api-Key:SECRET",
        "proxy -u me:SECRET",
        "proxy https://me:SECRET@example.com/v1?page=2&sig=SECRET",
        'sh -c "serve --token SECRET; true"',
        "serve '--password=SECRET'",
        "apiKey=SECRET,size=small",
    ],
)
def test_a_command_is_the_same_whatever_its_secret(line):
    for secret in ("first1", "s3c0nd-secret+value=="):
        assert secrets.masked_command(line.replace("SECRET", secret)) == line.replace("SECRET", "***")


@pytest.mark.parametrize(
    ("line", "masked"),
    [
        ("serve --password 'two words' x", "serve --password *** x"),
        (r'sh -c "serve --password \"two words\""', 'sh -c "serve --password ***"'),
        ("""serve '{"api_key": "abc", "n": 1}'""", """serve '{"api_key": ***, "n": 1}'"""),
        (f"serve -k {KEY}", "serve -k ***"),
        (f"serve hf_{'madeUp' * 5}", "serve ***"),
        ("proxy http://me:a/b@c@example.com", "proxy http://me:***@c@example.com"),
    ],
)
def test_other_ways_to_pass_one(line, masked):
    assert secrets.masked_command(line) == masked


@pytest.mark.parametrize(
    "line",
    [
        *(f"serve --api-key {key}" for key in ("EMPTY", "ollama", "none", "x", "token", "test", "sk-no-key-required")),
        "serve --max-tokens 64 --max-new-token 4096000 --tokenizer t5-base-v2 --token-level first_subword_only",
        "serve --eos-token '</s>' --lang-token fra_Latn --answer-key answer --key text --signature serving_default",
        "serve --api-key-file key2.txt --ssl-key certs/key2.pem --no-auth model2x --token --verbose",
        "sh -c 'serve --token $TOKEN --api-key ${KEY}'",
        "docker run -u 1000:1000 -e HF_TOKEN -e STOP_TOKEN=END1234 my-auth:v1.2.3",
        r"python -u C:\tools\serve.py hf_model_export_directory_v2",
        "proxy https://me@example.com:8000/a@b?stream=false&api-version=2024-02-01-preview",
        'serve --system "The password: is a bearer of news"',
    ],
)
def test_a_command_without_a_secret_is_unchanged(line):
    assert (secrets.masked_command(line), secrets.remember_command(line)) == (line, [])


def test_a_name_has_no_secret_and_is_otherwise_as_it_was():
    def name(line):
        return Settings(Path(), Path(), Path(), ModelSpec("command", line)).baseline_name

    assert (
        name("bin/serve --api-key ab/cd12 -v") == name("bin/serve --api-key other -v") == "command-serve---api-key----v"
    )
    assert name("bin/serve --max-tokens 64 --api-key EMPTY") == "command-serve---max-tokens-64---api-key-EMPTY"


@pytest.mark.parametrize(
    "spelled",
    [
        KEY,
        KEY.replace("/", "\\/"),
        KEY.replace("/", "\\u002f").replace("+", "\\u002B"),
        json.dumps(KEY.replace("/", "\\/"))[1:-1],
        quote(KEY, safe=""),
        quote(quote(KEY)),
        html.escape(KEY).replace("/", "&#x2F;"),
    ],
)
def test_a_secret_is_found_however_it_is_escaped(spelled):
    assert secrets.masked(f"wrong key {spelled}.") == "wrong key ***."


@pytest.mark.parametrize("user", ["a", "ab", "abc"])
def test_a_secret_is_found_in_basic_authentication(user):
    encoded = b64encode(f"{user}:{KEY}".encode()).decode()
    assert len(secrets.masked(encoded)) < 15


def test_no_part_of_a_secret_is_left_by_clipping():
    assert clipped(f"the key is {KEY} and is wrong", 20) == "the key is *** and …"
    assert secrets.masked(f"key='{KEY[:12]}...{KEY[-8:]}'") == "key='***...***'"


@pytest.mark.parametrize("shift", [0, 7, 15])
def test_the_end_of_a_log_neither_starts_nor_ends_with_a_part_of_one(tmp_path, monkeypatch, shift):
    long_key = KEY * 20  # so that the masked log is short enough to be shown from its start
    monkeypatch.setenv("OPENAI_API_KEY", long_key)
    (tmp_path / "log").write_text(f"{long_key} " * (KEPT_LOG // 200) + long_key[: 10 + shift])
    log = _Log((tmp_path / "log").open("rb"))
    log._reader.join()
    assert set("".join(log.last_lines())) == {"*", " "}


@pytest.mark.parametrize(
    ("name", "value", "is_secret"),
    [
        ("MY_SERVICE_TOKEN", "made-up-value", True),
        ("PGPASSWORD", "hunter2", True),
        ("AWS_SECRET_ACCESS_KEY", "/madeUp/value", True),
        ("OPENAI_API_KEY_PROD", "made-up-value-2", True),
        ("POSTGRES_PASSWORD", "postgres", False),
        ("GOOGLE_APPLICATION_CREDENTIALS", "/etc/account2.json", False),
        ("SSH_AUTH_SOCK", "/run/agent-1234/socket", False),
        ("PWD", "/home/someone/project2", False),
        ("TOKENIZERS_PARALLELISM", "false", False),
        ("MODEL_KEY", "llama3-8b-instruct", False),
        *(("OPENAI_API_KEY", key, False) for key in ("EMPTY", "ollama", "none", "x", "token", "test", "lm-studio")),
    ],
)
def test_variables(monkeypatch, name, value, is_secret):
    monkeypatch.setenv(name, value)
    assert secrets.masked(f"it is {value}") == f"it is {'***' if is_secret else value}"


def test_a_proxys_password_is_one(monkeypatch):
    monkeypatch.setenv("SOME_PROXY", "http://me:made%2Fup1@example.com")
    assert secrets.masked("made/up1") == "***"


def test_only_an_error_loses_the_secrets_of_an_unknown_url():
    text = "https://me:pw@example.com/rows?page=2&q=cats&sig=abc&k=a8Fk2x: unknown"
    assert str(NashError(text)) == "https://me:***@example.com/rows?page=2&q=cats&sig=***&k=***: unknown"
    assert sanitize(text) == secrets.masked_json(text) == text


def test_stored_json_keeps_its_numbers_hashes_and_signatures(tmp_path):
    secrets.remember("12345678", "n-made-up")
    kept = {"score": 0.123456789, "hash": "ab12345678cd", "signature": {"suite": "set-12345678"}}
    write_text(tmp_path / "a.json", json.dumps(kept | {"text": f"12345678 {KEY} \n-made-up", KEY: 1}))
    assert json.loads((tmp_path / "a.json").read_text()) == kept | {"text": "*** *** \n-made-up", "***": 1}


class OpaqueError(Exception):
    def __str__(self):
        return f"wrong {KEY}"


@pytest.mark.parametrize(
    ("error", "kind"),
    [(KeyError(KEY), KeyError), (OSError(2, "absent", KEY), FileNotFoundError), (OpaqueError(), RuntimeError)],
)
def test_an_error_and_its_cause_are_masked(error, kind):
    with pytest.raises(kind) as caught, secrets.masking_errors():
        raise error from ValueError(KEY)
    assert KEY not in "".join(traceback.format_exception(caught.value))
