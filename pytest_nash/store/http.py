"""The one HTTP client: it tries a request again when, and as soon as, the server allows."""

import ssl

import requests
from requests.adapters import HTTPAdapter
from urllib3 import Retry

RETRIES = 2
BACKOFF_S = 2.0  # the first retry comes at once, and the second after twice this
MAX_PAUSE_S = 60  # that `Retry-After` can ask for
TEMPORARY = frozenset({408, 429, *range(500, 600)})


def client(retry_silence: bool = False) -> requests.Session:
    """It retries a temporary status and, if asked, a request that got no answer."""
    unanswered = RETRIES if retry_silence else 0
    retry = Retry(
        total=RETRIES,
        connect=unanswered,
        read=unanswered,
        other=0,
        allowed_methods=None,
        status_forcelist=TEMPORARY,
        backoff_factor=BACKOFF_S,
        retry_after_max=MAX_PAUSE_S,
        raise_on_status=False,
    )
    session, trusted = requests.Session(), ssl.get_default_verify_paths()
    session.verify = trusted.cafile or True  # the system's authorities, which a company's proxy may be among
    for scheme in ("http://", "https://"):
        session.mount(scheme, HTTPAdapter(max_retries=retry))
    return session


def root_cause(error: BaseException) -> BaseException:
    """The system's error below the client's wrappers, whose texts quote the URL."""
    return root_cause(inner) if (inner := error.__cause__ or error.__context__) else error
