"""The package's HTTP client. It retries temporary failures, and never reads a body that is not needed."""

import logging
import ssl
from typing import Any, Self

import requests
from urllib3 import Retry

from pytest_nash.core.secrets import masked_message
from pytest_nash.store.pacing import BLOCK, PacedAdapter

RETRIES = 2
BACKOFF_S = 2.0  # the first retry comes at once, and the second after twice this
MAX_PAUSE_S = 60  # the longest pause that `Retry-After` can ask for
TEMPORARY_STATUSES = frozenset({408, 429, *range(500, 600)})  # these are worth a retry
# These log the URL of a request, which may hold a secret.
LOGGERS = (
    "urllib3.connection",
    "urllib3.connectionpool",
    "urllib3.poolmanager",
    "urllib3.response",
    "urllib3.util.retry",
    "huggingface_hub.file_download",
    "huggingface_hub.utils._http",
    "httpx",
    "httpx2",
)


class _Retry(Retry):
    def increment(self, *args: Any, **options: Any) -> Self:
        """Count a retry, and close the failed answer so that the client does not read its body to the end."""
        retry = super().increment(*args, **options)
        if options.get("response") is not None:
            options["response"].close()
        return retry


def client(retry_silence: bool = False) -> requests.Session:
    """Return a session that retries a temporary status and, with `retry_silence`, a request that got no answer.

    Answers are streamed, so close each one after use.
    """
    silence_retries = RETRIES if retry_silence else 0
    retry = _Retry(
        total=RETRIES,
        connect=silence_retries,
        read=silence_retries,
        other=0,
        allowed_methods=None,
        status_forcelist=TEMPORARY_STATUSES,
        backoff_factor=BACKOFF_S,
        retry_after_max=MAX_PAUSE_S,
        raise_on_status=False,
    )
    session = requests.Session()
    # Trust the system's certificate authorities, as a company's proxy may be among them.
    session.verify = ssl.get_default_verify_paths().cafile or True
    for scheme in ("http://", "https://"):
        session.mount(scheme, PacedAdapter(max_retries=retry))
    session.stream = True
    session.hooks["response"].append(_close_redirect)
    for name in LOGGERS:
        logging.getLogger(name).addFilter(_mask_record)
    return session


def body(answer: requests.Response, limit: int) -> bytes | None:
    """Return an answer's body, decompressed, or None as soon as it passes `limit` bytes."""
    content = bytearray()
    for block in answer.iter_content(BLOCK):
        content += block
        if len(content) > limit:
            return None
    return bytes(content)


def root_cause(error: BaseException) -> BaseException:
    """Return the innermost error of a chain. The client's errors around it quote the URL, which may be secret."""
    inner = error.__cause__ or error.__context__
    return root_cause(inner) if inner else error


def _close_redirect(answer: requests.Response, **options: Any) -> None:
    """Close a redirect. The client would otherwise read its body to the end, even when it does not follow it."""
    if answer.is_redirect:
        answer.close()


def _mask_record(record: logging.LogRecord) -> bool:
    """Mask the secrets in a log record, and let the record through."""
    record.msg = masked_message(record.getMessage())
    record.args = ()
    return True
