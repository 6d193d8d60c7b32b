"""Recognising the secrets in a command line, a URL or an environment variable, by their names and their places."""

import re
import shlex
from base64 import b64encode
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from urllib.parse import unquote, unquote_plus

# The next four patterns are matched against a name in lower case, with "_" between its words.
SECRET_NAME = re.compile(
    r"(password|passwd|passphrase|secret|authorization|cookie|bearer"
    r"|(api|access|auth|secret|private|license|subscription)_?(key|token)s?"
    r"|(^|(hf|hub|bearer|refresh|session|security)_)token"
    r"|(^|_)webhook(_url)?)(_?\d+)?$"
)
POSSIBLY_SECRET_NAME = re.compile(r"(^|_)(key|token|secret|password|auth|pass|pwd?|pat|jwt|credentials?)$")
ORDINARY_NAME = re.compile(
    r"(^|_)(file|path|dir|env|name|id|ids|url|sock|type|format|version|revision|ref|model|config|split|column|field)$"
    r"|(^|_)(no|eos|bos|pad|unk|sep|mask|stop|start|end|max|min|per|lang|model|cache|sort|public|input|output)_"
)
SECRET_PARAMETER = re.compile(r"(^|_)(sig|signature|sas|key|token|auth|pass|pwd?)$")  # in a URL's query
PLACEHOLDER_WORD = (
    "x+|sk|api|key|token|no|not|none|null|empty|test|dummy|fake|placeholder|needed|required|used|unused|ignored"
    "|any|anything|whatever|local|ollama|vllm|lm|studio|true|false|your|here"
)
PLACEHOLDER = re.compile(
    rf"\**|[-\d.]{{1,5}}|({PLACEHOLDER_WORD})([-_ ]({PLACEHOLDER_WORD}))*|(?-i:\$[A-Z_]+\d?)|\$[{{(].*|%\w+%",
    re.IGNORECASE,
)
# Variables that hold a secret, although ORDINARY_NAME or a plain value would suggest otherwise.
SECRET_VARIABLE = re.compile(r"KEY|(MODEL|CACHE)_(\w+_)?TOKEN")
PLAIN_WORD = re.compile(r"[A-Z]?[a-z]{1,15}|[A-Z]{1,15}|\d{1,15}")
RANDOM_LOOKING = re.compile(r"[\w.~+/=%:-]{16,}|(?=.*\d)(?=.*[A-Za-z])[\w.~+/=%:-]{6,}", re.ASCII)
FILE_EXTENSION = re.compile(r"\.[a-z]{2,7}$")

# The parts of the patterns in SETTINGS. A value is quoted or bare, and may follow a scheme such as "Bearer".
QUOTED = r"""(?:"(?:\\.|[^"\\])*"|'[^']*')+|\\"[^"]*\\["]"""
BARE = r"""(?:\\.|(?![,;&]\s*(?:[\w-]+=|$)|[,;]\s)[^\s"'])+"""
VALUE = rf"(?P<value>{QUOTED}|{BARE})"
SCHEME = r"(?:(?i:bearer|basic|token|apikey)\s+(?!-))?+"
# Each value is matched by a lookahead, as it may hold another setting: `--env KEY=X`.
SETTINGS = [
    # --name value
    re.compile(rf"""(?<![^\s"'=])--?(?P<name>\w[\w.-]*)["']?\s+(?!--|-\w\b){SCHEME}(?={VALUE})"""),
    # --name=value, or NAME=value
    re.compile(rf"(?<![\w.-])-*(?P<name>\w[\w.-]*)={SCHEME}(?={VALUE})"),
    # "--name=a value"
    re.compile(r"""(["'])--(?P<name>\w[\w.-]*)=(?=(?P<value>[^"']+)\1)"""),
    # name: value, in a header or in JSON
    re.compile(rf"""(?:["'={{,]|-H\s+|--header\s+)(?P<name>\w[\w-]*)\\?["']?:(?!/)\s*{SCHEME}(?={VALUE})"""),
    # Bearer value
    re.compile(rf"(?<![\w-])(?P<name>Bearer)\s+(?={VALUE})"),
]
# A login as curl takes it: -u user:password
CURL_LOGIN = re.compile(
    r"""(?<!\S)(?:-u|--(?:proxy-)?user|--auth)[\s=]+["']?(?P<user>[^\s:"']+):(?![\\/])(?P<password>[^\s"']+)"""
)
# A key that is recognised by its issuer's prefix, such as sk- or hf_.
ISSUED_KEY = re.compile(r"(?<![\w-])(?:sk-[\w-]*?|hf_|gh[pousr]_|gsk_)[A-Za-z0-9]{20,}[\w-]*")
# The login in a URL: //user:password@
URL_LOGIN = re.compile(r"(?:^|:)//(?P<user>[^\s/:@\[\"]*)(?::(?P<password>[^\s/]+|(?!\d+[/?\"])[^\s@]+))?@")
QUERY = re.compile(r"""(?<=\S)\?[^\s"'<>]*[^\s"'<>.,:;)]""")
PARAMETER = re.compile(r"[?&#](?:(?P<name>[^=&#]+)=)?(?P<value>[^&#]+)")


@dataclass(frozen=True)
class Credential:
    """A secret's place in a text, and its spellings."""

    start: int
    end: int
    values: tuple[str, ...]  # as it is written, and as the program that reads it decodes it


def in_command(text: str) -> Iterator[Credential]:
    """Yield the secrets in a command line, or in another backend's location. They may overlap."""
    for pattern in SETTINGS:
        for match in pattern.finditer(text):
            value = _unquote_shell(match["value"])
            if _is_secret(match["name"], value):
                as_written = match["value"].strip("\"'")
                yield _credential(match, "value", (value, as_written))
    for match in CURL_LOGIN.finditer(text):
        if match["user"] != match["password"] and not _is_unix_group(match["password"]):
            yield _password(match)
    for match in ISSUED_KEY.finditer(text):
        yield _credential(match, 0, (match[0],))
    yield from in_urls(text)


def in_urls(text: str) -> Iterator[Credential]:
    """Yield the passwords of the URLs in a text, and the query values that could be secrets."""
    yield from _logins(text)
    for query in QUERY.finditer(text):
        for match in PARAMETER.finditer(text, query.start(), query.end()):
            value = unquote(match["value"])
            if _is_secret_parameter(match["name"] or "", value):
                yield _credential(match, "value", (value, unquote_plus(match["value"]), match["value"]))


def in_variable(name: str, value: str) -> Iterator[str]:
    """Yield the secrets in an environment variable.

    A plain word, as in POSTGRES_PASSWORD=postgres, is left out: it is too likely to occur in the data too.
    """
    value = value.strip()
    found: list[str] = []
    for login in _logins(value):
        found += login.values
    if _is_secret(name, value):
        found += [value, value.removeprefix("Bearer ")]
    for secret in found:
        if not PLAIN_WORD.fullmatch(secret):
            yield secret


def is_placeholder(value: str) -> bool:
    """Return whether a value only fills the place of a key, as EMPTY, sk-no-key-required and $TOKEN do."""
    return bool(PLACEHOLDER.fullmatch(value))


def _is_secret(name: str, value: str) -> bool:
    """Return whether a setting's value is a secret.

    Some names leave no doubt. After others, such as --wandb-key and --answer-key, the value decides.
    """
    words = _words(name)
    if is_placeholder(value) or words.startswith("no_"):
        return False
    if SECRET_NAME.search(words) and not words.startswith("use_"):
        return True
    if SECRET_VARIABLE.fullmatch(name):
        return True
    if ORDINARY_NAME.search(words) or name == "PWD":
        return False
    if name.endswith("_TOKEN"):
        return True
    # A variable's name may have the telling word in its middle, as OPENAI_API_KEY_PROD does.
    name_parts = words.split("_") if name.isupper() else [words]
    return any(POSSIBLY_SECRET_NAME.search(part) for part in name_parts) and _looks_random(value)


def _is_secret_parameter(name: str, value: str) -> bool:
    """Return whether a query's value is a secret. One that looks like a key counts under nearly any name."""
    words = _words(name)
    if is_placeholder(value) or ORDINARY_NAME.search(words):
        return _is_secret(name, value)
    if SECRET_NAME.search(words) or SECRET_PARAMETER.search(words):
        return True
    return _looks_random(value)


def _words(name: str) -> str:
    """Return a name in lower case, with "_" between its words: api_key for apiKey and for API-KEY."""
    return re.sub(r"[-.]|(?<=[a-z])(?=[A-Z])", "_", name).lower()


def _looks_random(value: str) -> bool:
    return bool(RANDOM_LOOKING.fullmatch(value)) and not FILE_EXTENSION.search(value)


def _is_unix_group(value: str) -> bool:
    """Return whether the value after `-u user:` is a group, as in `docker run -u 1000:1000`, and not a password."""
    return is_placeholder(value) or value in ("root", "users", "nogroup")


def _logins(text: str) -> Iterator[Credential]:
    """Yield the passwords of the URLs in a text, and the user names that could be keys."""
    for match in URL_LOGIN.finditer(text):
        user = match["user"]
        password = match["password"]
        user_may_be_key = len(user) >= 16 or (not password and _looks_random(user))
        if user_may_be_key:
            yield _credential(match, "user", (unquote(user),))
        if password and not is_placeholder(password):
            yield _password(match)


def _password(match: re.Match[str]) -> Credential:
    """Return a login's password, also in the base64 form that HTTP's basic authentication sends."""
    user = unquote(match["user"])
    password = unquote(match["password"])
    login = f"{user}:{password}".encode(errors="replace")
    return _credential(match, "password", (password, match["password"], b64encode(login).decode()))


def _credential(match: re.Match[str], group: str | int, values: tuple[str, ...]) -> Credential:
    """Return the secret that lies at one group of a match. `values` are its spellings."""
    return Credential(match.start(group), match.end(group), values)


def _unquote_shell(value: str) -> str:
    """Return a value without its shell quoting, and without a leading "Bearer"."""
    with suppress(ValueError):
        value = " ".join(shlex.split(value))
    return value.strip("\"'").removeprefix("Bearer ")
