"""The intake's request handlers: read the body, authenticate, store the events, respond."""

import asyncio
import logging
from collections import Counter
from collections.abc import Awaitable, Callable
from functools import partial
from hmac import compare_digest
from urllib.parse import parse_qsl
from uuid import UUID

from fastapi import Response
from pydantic_core import to_json
from starlette.types import Receive, Scope

from api import public_forms
from api.limits import BodyMemoryLimiter
from api.problems import HttpProblemError
from api.result_waiter import OutcomePoller, parse_prefer_wait
from leadgate.config.reloader import LiveConfig
from leadgate.database.connection import Database
from leadgate.domain.errors import InvalidFieldError, LedgerUnavailableError, UnauthorizedError, format_redacted_error
from leadgate.domain.forms import NO_FORM_OVERRIDES, FormOverrides
from leadgate.forms.overrides import fetch_overrides_by_source
from leadgate.ingestion.group_commit import COMMIT_TIMEOUT_SECONDS, GroupCommitWriter
from leadgate.ingestion.store import EventReceipt, IntakeEntry, fetch_event_receipts, increment_refusal_counts
from leadgate.monitoring.store.heartbeats import record_intake_heartbeat
from leadgate.monitoring.store.incidents import UNAUTHORIZED_REASON
from leadgate.pipeline.captcha_store import save_resent_token
from leadgate.sources.base import IncomingEvent, Source, SourceRequest, SourceResponse, StoredPayload
from leadgate.sources.generic import GenericSource
from leadgate.sources.registry import BUILT_IN_SOURCES
from leadgate.utils.text import sanitize_text
from leadgate.utils.threads import run_in_source_thread

log = logging.getLogger(__name__)

# The largest bodies to parse on the event loop.
_MAX_INLINE_SENDER_BYTES, _MAX_INLINE_PUBLIC_BYTES = 16 * 2**10, 2 * 2**10
_HTTP_STATUS_AFTER_WAIT = {"delivered": 200, "ignored": 200, "rejected": 422, "exhausted": 502}


class IntakeHandler:
    def __init__(self, db: Database, config: LiveConfig, api_token: str) -> None:
        self._db = db
        self._config = config
        self._api_token = api_token.encode()
        self._group_commit = GroupCommitWriter(db)
        self._outcome_poller = OutcomePoller(db)
        self._body_limiter = BodyMemoryLimiter()
        self._rate_limiter = public_forms.ClientRateLimiter()
        self._refusal_counts: Counter[tuple[str, str]] = Counter()
        self._form_overrides: dict[str, FormOverrides] = {}

    async def handle_api_request(self, source_name: str, scope: Scope, receive: Receive) -> Response:
        """Handle `/v1/leads` or `/v1/events`. Unlike a webhook, these report a key conflict to the caller."""

        async def process_request() -> Response:
            headers = _decode_headers(scope)
            self._verify_api_token(headers)
            if source_name not in self._config.config.routes:
                detail = f"It has no destination. Name one under [sources.{source_name}]."
                raise HttpProblemError(503, "no destination", detail)
            with self._body_limiter.allocate_buffer() as buffer:
                body = await self._body_limiter.read_body(buffer, receive, headers.get("content-length", ""))
                source = self._config.config.sources[source_name]
                (event,) = await _parse_incoming_events(source_name, source, SourceRequest(body, headers))
                entry = IntakeEntry(source_name, event, should_store_conflict=False, is_dry_run=source.dry_run)
                (receipt,) = await self._group_commit.store_entries([entry])
            # Free the body before waiting, because `_body_limiter` no longer counts it.
            del body, buffer, event, entry
            if receipt.conflict:
                field = "eventId" if source_name == "events" else "Idempotency-Key"
                detail = f"{field}: event {receipt.id} has this key and other content."
                raise HttpProblemError(409, "conflict", detail, field=field)
            if (timeout_seconds := parse_prefer_wait(headers.get("prefer", ""))) is None:
                return build_receipt_response(receipt, 200 if receipt.duplicate else 202)
            receipt = await self._outcome_poller.wait_for_outcome(receipt, timeout_seconds)
            return build_receipt_response(receipt, _HTTP_STATUS_AFTER_WAIT.get(receipt.status, 202))

        return await self._run_with_error_handling(source_name, process_request)

    async def handle_webhook(self, source_name: str, scope: Scope, receive: Receive) -> Response:
        source = None if source_name in BUILT_IN_SOURCES else self._config.config.sources.get(source_name)
        headers = _decode_headers(scope)

        async def process_request() -> Response:
            if source is None:
                # Not 404, which makes senders disable the webhook.
                raise HttpProblemError(503, "unknown source", "No source of this name is configured.")
            if scope["method"] in ("HEAD", "OPTIONS"):
                return Response()
            if (form := source.public_form_policy) and scope["method"] == "POST":
                self._rate_limiter.enforce_limit(source_name, (scope["client"] or [""])[0], form.rate_limit)
            with self._body_limiter.allocate_buffer() as buffer:
                body = await self._body_limiter.read_body(buffer, receive, headers.get("content-length", ""))
                query = dict(parse_qsl(scope["query_string"].decode("latin-1")))
                request = SourceRequest(body, headers, query, self._form_overrides.get(source_name, NO_FORM_OVERRIDES))
                return await self._ingest_webhook(source_name, source, scope["method"], request)

        # A browser may also post a form to a source that is no longer configured.
        as_html = (source is None or source.is_public) and public_forms.is_browser_navigation(headers)
        response = await self._run_with_error_handling(source_name if source else "", process_request, as_html=as_html)
        if source and (form := source.public_form_policy):
            response.headers.update(public_forms.build_cors_headers(form, headers))
        return response

    async def _ingest_webhook(self, source_name: str, source: Source, method: str, request: SourceRequest) -> Response:
        if handshake_response := source.handle_handshake(method, request):
            return _build_vendor_response(handshake_response)
        if method != "POST":
            raise HttpProblemError(405, "not a POST", "Send events by POST.", headers={"Allow": "POST"})
        source.authenticate(request)
        events = await _parse_incoming_events(source_name, source, request)
        entries = [IntakeEntry(source_name, event, is_dry_run=source.dry_run) for event in events]
        receipt, *_ = await self._group_commit.store_entries(entries)
        if receipt.duplicate and not receipt.conflict and receipt.status != "delivered":
            await self._save_resent_captcha_token(source_name, source, events[0], receipt.id)
        if form := source.public_form_policy:
            if not (events[0].email or events[0].phone):
                find_field = partial(source.find_invalid_field, events[0], request.form_overrides)
                if field := await _run_parser(source_name, source, events[0].body, find_field):
                    return _build_correction_response(field, request)
            # The caller is anonymous, so the response omits the event's real status.
            receipt = EventReceipt(receipt.id, duplicate=receipt.duplicate)
            return public_forms.build_success_response(form, request.headers) or build_receipt_response(receipt, 200)
        if source.acknowledgement:
            return _build_vendor_response(source.acknowledgement)
        return build_receipt_response(receipt, 200)

    async def _save_resent_captcha_token(
        self, source_name: str, source: Source, repeat: IncomingEvent, event_id: UUID
    ) -> None:
        """Add the token in `repeat` to the event `event_id`, whose own token may fail or have failed."""
        if (captcha := self._config.config.captchas.get(source_name)) and isinstance(source, GenericSource):
            payload = StoredPayload(repeat.body, repeat.content_type)
            find_token = partial(source.find_captcha_token, payload, captcha.token_field)
            if token := await _run_parser(source_name, source, repeat.body, find_token):
                async with asyncio.timeout(COMMIT_TIMEOUT_SECONDS):
                    await save_resent_token(self._db, event_id, token)

    async def handle_status_request(self, event_id: str, scope: Scope) -> Response:
        async def process_request() -> Response:
            self._verify_api_token(_decode_headers(scope))
            try:
                parsed_id = UUID(event_id.strip())
            except ValueError:
                raise HttpProblemError(404, "unknown id", "id: this is no event id.", field="id") from None
            if receipt := (await fetch_event_receipts(self._db, [parsed_id])).get(parsed_id):
                return build_receipt_response(receipt, 200)
            raise HttpProblemError(404, "unknown id", "id: no such event, or it is purged.", field="id")

        return await self._run_with_error_handling(None, process_request)

    async def check_readiness(self) -> Response:
        async def probe_database() -> Response:
            # On a nearly full disk the small write below can succeed while storing an event fails.
            if self._group_commit.is_ledger_unavailable:
                raise LedgerUnavailableError
            await record_intake_heartbeat(self._db)
            return Response(b'{"status":"ready"}', media_type="application/json")

        return await self._run_with_error_handling(None, probe_database)

    def _verify_api_token(self, headers: dict[str, str]) -> None:
        scheme, _, token = headers.get("authorization", "").partition(" ")
        if scheme.lower() != "bearer" or not compare_digest(token.strip().encode("latin-1"), self._api_token):
            raise UnauthorizedError("Authorization: send `Bearer` and the API token.")

    async def _run_with_error_handling(
        self, source_name: str | None, handler: Callable[[], Awaitable[Response]], *, as_html: bool = False
    ) -> Response:
        """Convert any exception to a problem response, and count it for `source_name` unless that is None."""
        try:
            return await handler()
        except HttpProblemError as error:
            # The traceback would form a cycle with this frame, and keep the body in memory.
            problem = error.with_traceback(None)
        except UnauthorizedError as error:
            problem = HttpProblemError(401, UNAUTHORIZED_REASON, str(error), headers={"WWW-Authenticate": "Bearer"})
        except InvalidFieldError as error:
            problem = HttpProblemError(400, "invalid", sanitize_text(str(error)), field=sanitize_text(error.field))
        except LedgerUnavailableError:
            problem = HttpProblemError(503, "ledger unavailable", "PostgreSQL is unavailable. Send it again.")
        except Exception as error:
            log.error("A request failed: %s", format_redacted_error(error))
            problem = HttpProblemError(503, "internal error", "It may not be stored. Send it again.")
        if source_name is not None:
            self._refusal_counts[source_name, problem.reason] += 1
        return public_forms.render_error_page(problem) if as_html else problem.to_response()

    async def refresh_form_overrides(self) -> None:
        """Cache the operators' choices, so that a request needs no query for them."""
        self._form_overrides = await fetch_overrides_by_source(self._db)

    async def flush_refusal_counts(self) -> None:
        if counts := self._refusal_counts.copy():
            await increment_refusal_counts(self._db, counts)
            self._refusal_counts -= counts


async def _run_parser[Result](source_name: str, source: Source, body: bytes, parse: Callable[[], Result]) -> Result:
    if len(body) <= (_MAX_INLINE_PUBLIC_BYTES if source.is_public else _MAX_INLINE_SENDER_BYTES):
        return parse()
    return await run_in_source_thread(source_name, parse)


async def _parse_incoming_events(source_name: str, source: Source, request: SourceRequest) -> list[IncomingEvent]:
    return await _run_parser(source_name, source, request.body, partial(source.parse_request, request))


def _build_correction_response(field: str, request: SourceRequest) -> Response:
    """Build the 422 response. It is not raised, because the body is stored and must not count as refused."""
    problem = public_forms.build_correction_error(field)
    as_html = public_forms.is_browser_navigation(request.headers)
    return public_forms.render_error_page(problem) if as_html else problem.to_response()


def _decode_headers(scope: Scope) -> dict[str, str]:
    return {name.decode("latin-1"): value.decode("latin-1") for name, value in scope["headers"]}


def _build_vendor_response(vendor_response: SourceResponse) -> Response:
    return Response(vendor_response.body, 200, vendor_response.headers, vendor_response.content_type)


def build_receipt_response(receipt: EventReceipt, status_code: int) -> Response:
    document: dict[str, object] = {
        "id": receipt.id,
        "status": receipt.status,
        "duplicate": receipt.duplicate,
        "attempts": receipt.attempts,
        "last_error": receipt.last_error,
    }
    if receipt.deliveries is not None:
        document["deliveries"] = receipt.deliveries
    return Response(to_json(document), status_code, media_type="application/json")
