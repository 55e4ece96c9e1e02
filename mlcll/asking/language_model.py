"""Calling an OpenAI-compatible endpoint for a reply in JSON, such as the labels that a row has."""

import ipaddress
import json
import os
from collections.abc import Callable, Sequence
from enum import Enum, auto
from http import HTTPStatus
from typing import Any, NamedTuple
from urllib.parse import urlsplit
from urllib.request import getproxies, proxy_bypass

from mlcll.asking import prompt
from mlcll.asking.dialect import Dialect, labels_schema
from mlcll.asking.replies import content_text, labels_in
from mlcll.asking.rows import Question
from mlcll.core.errors import MlcllError, require_integer, require_positive
from mlcll.core.installs import needed_by

_KEY_VARIABLE = "OPENAI_API_KEY"
_RETRIES = 5  # the client waits longer after each, or as long as the server asks
_NO_QUOTA = "insufficient_quota"  # OpenAI's code, with the status that otherwise means "try later"
_LONGEST_SHOWN = 300  # characters of a server's reply in a message

# Takes a reply and whether it was cut short. Returns what it says, or None if it is unusable.
ReplyReader = Callable[[str, bool], Any]


class Fault(Enum):
    """Why a call gave no guess."""

    UNUSABLE = auto()  # the model replied, at a cost, but not as it was asked to
    REJECTED = auto()  # the server would not take this row, as a content filter does
    FAILED = auto()  # it failed on this row, or took too long
    NO_ENDPOINT = auto()  # nothing there answers as a language model does, whatever the row


class Outcome(NamedTuple):
    value: Any = None  # what was read from the reply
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
        require_positive("--timeout", timeout)
        require_integer("--max-tokens", max_tokens, 1)
        with needed_by("--llm-url"):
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

    def _read_completion(self, body: str, read_reply: ReplyReader) -> Outcome:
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
        value = read_reply(reply, ending in ("length", "content_filter"))
        if value is not None:
            return Outcome(value, (read, written))
        cause = "was cut short, so raise --max-tokens" if ending == "length" else "is not the JSON that was asked for"
        cause = f"the reply {cause}: {self._shown(reply or message.get('refusal') or '')}"
        return Outcome(tokens=(read, written), fault=Fault.UNUSABLE, cause=cause)

    def ask(self, questions: Sequence[Question]) -> Outcome:
        """Ask these questions about one row in one call. The outcome's value is the set of labels that apply."""
        labels = [question.label for question in questions]
        return self.call(
            prompt.messages(questions), labels_schema(labels), lambda reply, is_cut: labels_in(reply, labels, is_cut)
        )

    def call(self, messages: Any, schema: dict[str, Any], read_reply: ReplyReader) -> Outcome:
        """Make one call. Raise if the reply shows that no call can succeed."""
        import openai

        try:
            response = self._client.chat.completions.with_raw_response.create(
                model=self.name, messages=messages, **self._dialect.fields(schema, self._max_tokens)
            )
        except openai.APIStatusError as error:
            if not self.has_replied and (dialect := self._dialect.after(error.response.text)) != self._dialect:
                self._dialect = dialect
                return self.call(messages, schema, read_reply)
            return self._read_refusal(error.status_code, error.response.text)
        except openai.APITimeoutError:
            return Outcome(fault=Fault.FAILED, cause="no reply came in time; raise --timeout")
        except (openai.OpenAIError, ValueError) as error:
            return Outcome(fault=Fault.NO_ENDPOINT, cause=self._shown(error.__cause__ or error))
        return self._read_completion(response.text, read_reply)
