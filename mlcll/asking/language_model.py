"""Asking an OpenAI-compatible endpoint which of some labels a row has."""

import ipaddress
import json
import os
from collections.abc import Sequence
from enum import Enum, auto
from http import HTTPStatus
from typing import Any, NamedTuple
from urllib.parse import urlsplit
from urllib.request import getproxies, proxy_bypass

from mlcll.asking import prompt
from mlcll.asking.dialect import Dialect
from mlcll.asking.replies import content_text, labels_in
from mlcll.asking.rows import Question
from mlcll.core.errors import MlcllError
from mlcll.core.installs import needed_by

_KEY_VARIABLE = "OPENAI_API_KEY"
_RETRIES = 5  # the client waits longer after each, or as long as the server asks
_NO_QUOTA = "insufficient_quota"  # OpenAI's code, with the status that otherwise means "try later"
_LONGEST_SHOWN = 300  # characters of a server's reply in a message


class Fault(Enum):
    """Why a call gave no guess."""

    UNUSABLE = auto()  # the model replied, at a cost, but with no list of labels
    REJECTED = auto()  # the server would not take this row, as a content filter does
    FAILED = auto()  # it failed on this row, or took too long
    NO_ENDPOINT = auto()  # nothing there answers as a language model does, whatever the row


class Outcome(NamedTuple):
    labels: frozenset[str] = frozenset()
    tokens: tuple[int, int] = (0, 0)  # read and written
    fault: Fault | None = None
    cause: str = ""  # describes the fault, and quotes what the server sent


def _host(url: str) -> str:
    """Return the host of --llm-url, or raise if that is not a plain HTTP address."""
    try:
        parts = urlsplit(url)
        is_valid = parts.scheme in ("http", "https") and parts.port != 0
    except ValueError:
        is_valid = False
    if not is_valid or not parts.hostname or parts.username is not None or parts.query:
        raise MlcllError(
            f"--llm-url must be an address such as http://127.0.0.1:8000/v1, with any key in {_KEY_VARIABLE}"
        )
    return parts.hostname


def _is_this_machine(host: str) -> bool:
    try:
        address = ipaddress.ip_address(host)
    except ValueError:
        return host.rstrip(".").rpartition(".")[2] == "localhost"
    return address.is_loopback or address.is_unspecified


def _forbid_retry_without_quota(response: Any) -> None:
    if response.status_code == HTTPStatus.TOO_MANY_REQUESTS and _NO_QUOTA.encode() in response.read():
        response.headers["x-should-retry"] = "false"  # which the client obeys


class LanguageModel:
    """Each call holds one row, so a row's text can change no other row's guess.

    Threads may share it once it `has_replied`. Until then it is finding out which fields the server takes.
    """

    def __init__(self, url: str, name: str, timeout: float, max_tokens: int) -> None:
        with needed_by("mlcll guess"):
            import openai
        self.url = url
        self.name = name
        self.has_replied = False
        self._key = os.environ.get(_KEY_VARIABLE, "").strip()
        self._max_tokens = max_tokens
        self._dialect = Dialect()
        host = _host(url)
        is_local = _is_this_machine(host)
        has_proxy = bool({urlsplit(url).scheme, "all"} & getproxies().keys())
        self.uses_proxy = not is_local and has_proxy and not proxy_bypass(host)
        # A redirect, or a proxy on the way to this machine, would take the texts somewhere that the user did not name.
        transport = openai.DefaultHttpxClient(
            follow_redirects=False, trust_env=not is_local, event_hooks={"response": [_forbid_retry_without_quota]}
        )
        self._client = openai.OpenAI(
            base_url=url, api_key=self._key or "none", max_retries=_RETRIES, timeout=timeout, http_client=transport
        )

    def _shown(self, sent: object) -> str:
        """Make what a server sent fit to print: short, with no key and no control characters."""
        text = " ".join(str(sent).split())
        return repr((text.replace(self._key, "***") if self._key else text)[:_LONGEST_SHOWN])

    def _read_refusal(self, status: int, body: str) -> Outcome:
        """Return the outcome of an HTTP error, or raise if it shows that no other call can succeed either."""
        cause = f"status {status}, {self._shown(body)}"
        if status == HTTPStatus.PAYMENT_REQUIRED or (status == HTTPStatus.TOO_MANY_REQUESTS and _NO_QUOTA in body):
            raise MlcllError(f"{self.url} says that the quota is used up ({cause}); run it again once there is more")
        if status == HTTPStatus.TOO_MANY_REQUESTS:
            raise MlcllError(f"{self.url} still takes no more calls ({cause}); run it again later, or lower --workers")
        if status in (HTTPStatus.UNAUTHORIZED, HTTPStatus.NOT_FOUND):
            advice = f"check --llm-url, --llm-model and the key in {_KEY_VARIABLE}"
            raise MlcllError(f"{self.url} refused the call ({cause}); {advice}")
        if "context" in body.lower():
            cause += "; if the labels make the prompt too long, give --max-labels"
        if status < HTTPStatus.BAD_REQUEST:
            return Outcome(fault=Fault.NO_ENDPOINT, cause=f"a redirect, which is not followed: {cause}")
        return Outcome(fault=Fault.REJECTED if status < HTTPStatus.INTERNAL_SERVER_ERROR else Fault.FAILED, cause=cause)

    def _read_completion(self, body: str, offered: Sequence[str]) -> Outcome:
        try:
            completion = json.loads(body)
            choice = completion["choices"][0]
            message = choice["message"]
            reply = content_text(message.get("content"))
            usage = completion.get("usage") or {}
            counts = usage.get("prompt_tokens"), usage.get("completion_tokens")
            read, written = (count if isinstance(count, int) else 0 for count in counts)
        except (ValueError, LookupError, TypeError, AttributeError, RecursionError):
            return Outcome(fault=Fault.NO_ENDPOINT, cause=f"this is no language model's reply: {self._shown(body)}")
        self.has_replied = True
        ending = choice.get("finish_reason")
        labels = labels_in(reply, offered, is_cut=ending in ("length", "content_filter"))
        if labels is not None:
            return Outcome(labels, (read, written))
        cause = "was cut short, so raise --max-tokens" if ending == "length" else "lists none of the labels as JSON"
        cause = f"the reply {cause}: {self._shown(reply or message.get('refusal') or '')}"
        return Outcome(tokens=(read, written), fault=Fault.UNUSABLE, cause=cause)

    def ask(self, questions: Sequence[Question]) -> Outcome:
        """Ask these questions about one row in one call. Raise if the reply shows that no call can succeed."""
        import openai

        labels = [question.label for question in questions]
        try:
            response = self._client.chat.completions.with_raw_response.create(
                model=self.name, messages=prompt.messages(questions), **self._dialect.fields(labels, self._max_tokens)
            )
        except openai.APIStatusError as error:
            if not self.has_replied and (dialect := self._dialect.after(error.response.text)) != self._dialect:
                self._dialect = dialect
                return self.ask(questions)
            return self._read_refusal(error.status_code, error.response.text)
        except openai.APITimeoutError:
            return Outcome(fault=Fault.FAILED, cause="no reply came in time; raise --timeout")
        except (openai.OpenAIError, ValueError) as error:
            return Outcome(fault=Fault.NO_ENDPOINT, cause=self._shown(error.__cause__ or error))
        return self._read_completion(response.text, labels)
