"""Posting a red run to a Slack-compatible webhook. Its URL is a secret, so no message holds any part of it."""

import json
import os
from html import escape
from http.client import HTTPException
from typing import Any
from urllib.error import HTTPError
from urllib.request import HTTPRedirectHandler, Request, build_opener

from pytest_nash.core.text import clipped, sanitize
from pytest_nash.report.run import Run
from pytest_nash.store.retrying import retrying

TIMEOUT_S = 5.0
MAX_TEXT = 3000
GITHUB_RUN = ("GITHUB_SERVER_URL", "GITHUB_REPOSITORY", "GITHUB_RUN_ID")


class _NoRedirects(HTTPRedirectHandler):
    """A redirect would turn the post into a GET, which succeeds and delivers nothing."""

    def redirect_request(self, *args: Any, **options: Any) -> None:
        return None


def payload(run: Run) -> dict[str, Any]:
    head = " ".join(filter(None, [f"pytest-nash: {run.headline}", run.commit and f"at {run.commit}", _job_url()]))
    text = clipped(sanitize("\n\n".join([head, *run.failures])), MAX_TEXT)
    return {"text": escape(text, quote=False), "mrkdwn": False, "unfurl_links": False}


def post(url: str, run: Run) -> str | None:
    """Why the post failed, if it did."""
    body = json.dumps(payload(run)).encode()
    try:
        request = Request(url, body, {"Content-Type": "application/json", "User-Agent": "pytest-nash"})
        retrying(lambda: build_opener(_NoRedirects).open(request, timeout=TIMEOUT_S), (OSError, HTTPException)).close()
    except HTTPError as error:
        error.close()
        return f"it answered {error.code}"
    except (OSError, HTTPException, ValueError) as error:
        return type(getattr(error, "reason", error)).__name__
    return None


def _job_url() -> str | None:
    if all(parts := [os.environ.get(name) for name in GITHUB_RUN]):
        return "{}/{}/actions/runs/{}".format(*parts)
    return os.environ.get("CI_JOB_URL")
