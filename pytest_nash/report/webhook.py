"""Post a failed run to a Slack-compatible webhook. Its URL is a secret, so no message holds any part of it."""

import logging
import os
from html import escape
from typing import Any

from requests import RequestException

from pytest_nash.core.text import clipped, sanitize
from pytest_nash.report.run import Run
from pytest_nash.store import http

TIMEOUT_S = 5.0
MAX_TEXT = 3000  # characters


def payload(run: Run) -> dict[str, Any]:
    """Return the JSON to post: the run's headline, commit and job, then its failures."""
    heading = f"pytest-nash: {run.headline}"
    if run.commit:
        heading += f" at {run.commit}"
    job_url = _job_url()
    if job_url:
        heading += f" {job_url}"
    text = "\n\n".join([heading, *run.failures])
    text = clipped(sanitize(text), MAX_TEXT)
    return {"text": escape(text, quote=False), "mrkdwn": False, "unfurl_links": False}


def post(url: str, run: Run) -> str | None:
    """Post the run. Return why that failed, or None if it was delivered."""
    previous_level = logging.root.manager.disable
    logging.disable(logging.WARNING)  # the client logs the URL of each attempt
    try:
        with http.client(retry_silence=True) as client:
            # A redirect would turn the post into a GET, which succeeds and delivers nothing.
            answer = client.post(url, json=payload(run), timeout=TIMEOUT_S, allow_redirects=False)
            answer.close()  # its body is never read
    except (RequestException, ValueError) as error:
        return type(http.root_cause(error)).__name__
    finally:
        logging.disable(previous_level)
    if 200 <= answer.status_code < 300:
        return None
    return f"it answered {answer.status_code}"


def _job_url() -> str | None:
    """Return the address of this CI job on GitHub or GitLab, if there is one."""
    server = os.environ.get("GITHUB_SERVER_URL")
    repository = os.environ.get("GITHUB_REPOSITORY")
    run_id = os.environ.get("GITHUB_RUN_ID")
    if server and repository and run_id:
        return f"{server}/{repository}/actions/runs/{run_id}"
    return os.environ.get("CI_JOB_URL")
