"""The delivery stage, which sends a claim's deliveries to one destination."""

from collections import deque
from collections.abc import Mapping, Sequence
from dataclasses import replace
from itertools import groupby
from typing import NamedTuple
from uuid import UUID

from leadgate.config.loader import Config
from leadgate.domain.consent import ConsentPolicy
from leadgate.domain.delivery import Delivery
from leadgate.domain.errors import ConfigError
from leadgate.domain.lead import Lead
from leadgate.domain.outcome import Outcome, OutcomeKind
from leadgate.domain.retry_policy import RetryDecision
from leadgate.people.identity import is_nameless_phone_match
from leadgate.pipeline.processing import is_fill_only
from leadgate.pipeline.services import BlockUnavailableError, DestinationHandle, PipelineServices, classify_exception
from leadgate.queue import pauses
from leadgate.queue.attempts import DRY_RUN_CAUSE, AttemptResult, build_attempt_result
from leadgate.queue.claims import Claim
from leadgate.queue.deliveries import BegunAttempt, ClaimedDeliveries, ClaimedDelivery
from leadgate.sources.base import StoredPayload
from leadgate.sources.imported_rows import is_outreach_allowed

_FAST_PROBE_DELAY_SECONDS = 2
_EMPTY_RESULT_OUTCOME = Outcome(
    OutcomeKind.RETRYABLE, "no outcome", "The destination returned no outcome for the batch."
)
_BLOCK_UNAVAILABLE_OUTCOME = Outcome(OutcomeKind.WAIT, "its block is saved in Prefect, which is unavailable")
_BEHIND_LEAD_OUTCOME = Outcome(OutcomeKind.WAIT, "a lead of the same person is sent first", retry_after_seconds=2)
_KIND_NOT_ACCEPTED_OUTCOME = Outcome(
    OutcomeKind.IGNORED, "kind not accepted", "The destination's `kinds` does not include this event's kind."
)
_DRY_RUN_OUTCOME = Outcome(
    OutcomeKind.TERMINAL,
    DRY_RUN_CAUSE,
    "The event arrived before its source's `dry_run` was turned on, and was not sent. Turn that off, then replay.",
)
_ROUTE_OUTDATED_OUTCOME = Outcome(OutcomeKind.WAIT, "its route or the person's consent has changed")


class _AttemptedBatch(NamedTuple):
    """The deliveries passed to one `block.deliver` call, with the outcome of each."""

    block: DestinationHandle
    part: str
    row_outcomes: list[tuple[ClaimedDelivery, Outcome]]


class DeliveryExecutor:
    def __init__(self, services: PipelineServices, config: Config, claim: Claim, destination: str) -> None:
        self._services = services
        self._config = config
        self._destination_name = destination
        self._source_name = claim.queue.source
        self._source = config.sources[claim.queue.source]
        self._claimed_deliveries = ClaimedDeliveries(services.db, claim.id, destination)
        self._first_event_id = claim.events[0].id
        self._is_probing = claim.is_probe
        # Retained until it is saved, so that a retry after a PostgreSQL failure does not send it again.
        self._unsaved_batch: _AttemptedBatch | None = None

    async def run_attempt(self, run_id: UUID | None) -> list[AttemptResult]:
        """Attempt each unfinished delivery once, then the follow-ups."""
        results = await self._save_batch_results(run_id)
        try:
            block = await self._services.open_destination(self._config, self._destination_name)
        except ConfigError as error:
            outcome = Outcome(OutcomeKind.CREDENTIALS, "its settings are invalid", str(error))
            await self._report_destination_health([outcome], failed_request_count=0)
            await self._claimed_deliveries.requeue_remaining()
            return [*results, self._build_skipped_result(outcome)]
        except BlockUnavailableError:
            await self._claimed_deliveries.requeue_remaining(_BLOCK_UNAVAILABLE_OUTCOME.cause)
            return [*results, self._build_skipped_result(_BLOCK_UNAVAILABLE_OUTCOME)]
        remaining = await self._claimed_deliveries.fetch_all()
        # `redrive` has been turned off since these were exhausted.
        if not self._can_redrive(block) and any(row.redrives for row in remaining):
            await self._claimed_deliveries.cancel_redrives()
            remaining = [row for row in remaining if not row.redrives]
        # An opt-out or a booking change updates the record that a lead may create.
        for is_lead in (True, False):
            rows = [row for row in remaining if not row.part and (row.kind == "lead") == is_lead]
            results += await self._deliver_in_batches(block, rows, run_id)
        if any(result.outcome.follow_ups for result in results):
            remaining = await self._claimed_deliveries.fetch_all()
        for _, follow_ups in groupby((row for row in remaining if row.part), lambda row: row.part):
            results += await self._deliver_in_batches(block, list(follow_ups), run_id)
        return results

    def _can_redrive(self, block: DestinationHandle) -> bool:
        # The contract of /v1/events is three attempts and then a final status.
        return self._source_name != "events" if block.redrive is None else block.redrive

    def _build_skipped_result(self, outcome: Outcome) -> AttemptResult:
        """Return a result that tells the run why no request was sent. It is not stored."""
        return AttemptResult(self._first_event_id, outcome, RetryDecision("pending", False, 0))

    async def _deliver_in_batches(
        self, block: DestinationHandle, rows: list[ClaimedDelivery], run_id: UUID | None
    ) -> list[AttemptResult]:
        """Send `rows`, which all have the same `part`, in the batches that `block` admits."""
        results: list[AttemptResult] = []
        # A probe sends the newest first, as `select_probe_events` explains.
        remaining = deque(reversed(rows) if self._is_probing else rows)
        while remaining:
            async with block.admit_batch() as batch_size:
                if block.is_outdated() or await self._must_stop():
                    await self._claimed_deliveries.requeue_remaining()
                    break
                if batch_size:
                    results += await self._attempt_next_batch(block, remaining, batch_size, run_id)
        # `requeue_remaining` also requeued the retries, so this run must not wait for them.
        return [_mark_requeued(result) for result in results] if remaining else results

    async def _attempt_next_batch(
        self, block: DestinationHandle, remaining: deque[ClaimedDelivery], batch_size: int, run_id: UUID | None
    ) -> list[AttemptResult]:
        """Take up to `batch_size` rows from `remaining` and attempt them. Put back those that `block` did not send."""
        batch = [remaining.popleft() for _ in range(min(len(remaining), batch_size))]
        part = batch[0].part
        begun = await self._claimed_deliveries.begin_attempts(part, [row.event_id for row in batch])
        # Any other delivery has been erased or claimed by another worker.
        batch = [row for row in batch if row.event_id in begun]
        withheld = await self._withhold_deliveries(block, batch, begun, run_id)
        if batch := [row for row in batch if row.event_id not in withheld]:
            outcomes = await self._deliver_batch(block, batch)
            self._unsaved_batch = _AttemptedBatch(block, part, list(zip(batch, outcomes, strict=False)))
            if unsent := batch[len(outcomes) :]:
                await self._claimed_deliveries.revert_attempts(part, [row.event_id for row in unsent])
                remaining.extendleft(reversed(unsent))
        return [*withheld.values(), *await self._save_batch_results(run_id)]

    async def _withhold_deliveries(
        self,
        block: DestinationHandle,
        rows: list[ClaimedDelivery],
        begun: Mapping[UUID, BegunAttempt],
        run_id: UUID | None,
    ) -> dict[UUID, AttemptResult]:
        """End the begun attempts of those of `rows` that must not be sent now, and return their results by event id."""
        if self._source.dry_run and rows:
            results = [build_attempt_result(row.event_id, _DRY_RUN_OUTCOME, row) for row in rows]
            await self._claimed_deliveries.finish_attempts(rows[0].part, run_id, results)
            return {result.event_id: result for result in results}
        outdated_ids = {row.event_id for row in rows if _is_route_outdated(row, begun[row.event_id])}
        if outdated_ids:
            await self._claimed_deliveries.suspend_for_extraction(rows[0].part, list(outdated_ids))
        rows = [row for row in rows if not row.part and row.event_id not in outdated_ids]
        update_ids = [row.event_id for row in rows if row.kind != "lead"]
        waiting_ids = await self._claimed_deliveries.find_events_behind_leads(update_ids) if update_ids else set()
        kinds = block.kinds or self._config.kind_filters[self._destination_name].kinds
        results = [
            build_attempt_result(
                row.event_id, _BEHIND_LEAD_OUTCOME if row.kind in kinds else _KIND_NOT_ACCEPTED_OUTCOME, row
            )
            for row in rows
            if row.kind not in kinds or row.event_id in waiting_ids
        ]
        if results:
            await self._claimed_deliveries.finish_attempts("", run_id, results)
        suspended = self._build_skipped_result(_ROUTE_OUTDATED_OUTCOME)
        results += (replace(suspended, event_id=event_id) for event_id in outdated_ids)
        return {result.event_id: result for result in results}

    async def _must_stop(self) -> bool:
        """Return whether the worker is stopping, the config has been edited or the destination is paused."""
        if self._services.is_draining or self._services.live_config.config is not self._config:
            return True
        pause = (await pauses.fetch_destination_pauses(self._services.db)).get(self._destination_name)
        return pause is not None and (pause.paused_by == "operator" or not self._is_probing)

    async def _deliver_batch(self, block: DestinationHandle, rows: list[ClaimedDelivery]) -> list[Outcome]:
        try:
            outcomes = await block.deliver([self._build_delivery(row) for row in rows])
        except Exception as error:
            return [classify_exception(error)] * len(rows)
        return outcomes or [_EMPTY_RESULT_OUTCOME] * len(rows)

    def _build_delivery(self, row: ClaimedDelivery) -> Delivery:
        if row.lead is None:
            content = self._source.extract_content(StoredPayload(row.body or b"", row.content_type))
        else:
            content = Lead.model_validate_json(row.lead)
            content.billing_fields = frozenset(row.billing_fields or ())
            content.answer_aliases = row.answer_aliases or {}
        is_imported = row.origin == "imported"
        return Delivery(
            row.event_id,
            self._source_name,
            row.key_text,
            row.received_at,
            content,
            fill_only=is_fill_only(self._source, row.origin, row.content_type)
            or (isinstance(content, Lead) and is_nameless_phone_match(content, is_phone_match=row.is_phone_match)),
            is_public=self._source.is_public and not is_imported,
            person_id=row.person_id,
            origin=row.origin,
            mapping=self._source.mapping.get(self._destination_name, {}),
            owners=row.owners or (),
            part=row.part,
            details=row.details,
            record_id=row.record_id,
            last_attempt_at=row.last_attempt_at,
            correction_count=row.correction_count,
            rule_names=row.rules or (),
            is_outreach_allowed=is_outreach_allowed(row.origin, row.content_type),
            is_released=row.released,
        )

    async def _save_batch_results(self, run_id: UUID | None) -> list[AttemptResult]:
        if self._unsaved_batch is None:
            return []
        block, part, row_outcomes = self._unsaved_batch
        is_paused = False
        # Follow-ups do not affect the destination's health, except in a probe.
        if not part or self._is_probing:
            if not self._is_probing:
                row_outcomes = [(row, _reclassify_lead_specific_failure(row, outcome)) for row, outcome in row_outcomes]
            elif block.sends_request_per_delivery:
                row_outcomes = [(row, _shorten_probe_delay(row, outcome)) for row, outcome in row_outcomes]
            first_failure_count = sum(_is_first_failure(row, outcome) for row, outcome in row_outcomes)
            failed_request_count = (
                first_failure_count if block.sends_request_per_delivery else min(first_failure_count, 1)
            )
            outcomes = [outcome for _, outcome in row_outcomes]
            # A pause stores the reason, which can quote a lead that was erased during the request.
            failed_ids = [row.event_id for row, outcome in row_outcomes if outcome.reason]
            if failed_ids and not await self._claimed_deliveries.is_claim_held(part, failed_ids):
                outcomes = [replace(outcome, reason="") for outcome in outcomes]
            is_paused = await self._report_destination_health(outcomes, failed_request_count)
        can_redrive = self._can_redrive(block)
        results = [
            build_attempt_result(row.event_id, outcome, row, is_paused=is_paused, can_redrive=can_redrive)
            for row, outcome in row_outcomes
        ]
        await self._claimed_deliveries.finish_attempts(part, run_id, results)
        self._unsaved_batch, self._is_probing = None, False
        return results

    async def _report_destination_health(self, outcomes: Sequence[Outcome], failed_request_count: int) -> bool:
        db, name = self._services.db, self._destination_name
        return await pauses.record_destination_outcomes(
            db, name, outcomes, failed_request_count=failed_request_count, is_probe=self._is_probing
        )


def _is_route_outdated(row: ClaimedDelivery, attempt: BegunAttempt) -> bool:
    """Return whether `row` is off its route, or its person has made a decision that its extraction did not see."""
    is_unrouted, times = attempt
    if is_unrouted:
        return True
    if not (times.withdrawn_at and row.lead and row.person_id):
        return False
    lead, policy = Lead.model_validate_json(row.lead), ConsentPolicy(row.received_at, row.origin, times)
    return policy.apply_withdrawal(lead) is not lead or (not row.part and policy.is_superseded_opt_out(lead))


def _is_lead_specific_failure(row: ClaimedDelivery, outcome: Outcome) -> bool:
    return outcome.cause in (row.causes_before_last_success or ())


def _reclassify_lead_specific_failure(row: ClaimedDelivery, outcome: Outcome) -> Outcome:
    """Make a credentials error that only this lead causes consume attempts, so it cannot renew the pause forever."""
    if outcome.kind is OutcomeKind.CREDENTIALS and _is_lead_specific_failure(row, outcome):
        return replace(outcome, kind=OutcomeKind.RETRYABLE)
    return outcome


def _shorten_probe_delay(row: ClaimedDelivery, outcome: Outcome) -> Outcome:
    """Skip the probe backoff while untried leads remain, since an endpoint may refuse only specific leads."""
    if outcome.kind is OutcomeKind.CREDENTIALS and row.cause is None and outcome.retry_after_seconds is None:
        return replace(outcome, retry_after_seconds=_FAST_PROBE_DELAY_SECONDS)
    return outcome


def _is_first_failure(row: ClaimedDelivery, outcome: Outcome) -> bool:
    is_known_to_fail = row.failures or row.redrives or _is_lead_specific_failure(row, outcome)
    return outcome.kind is OutcomeKind.RETRYABLE and not is_known_to_fail


def _mark_requeued(result: AttemptResult) -> AttemptResult:
    if result.decision.status != "processing":
        return result
    return replace(result, decision=result.decision._replace(status="pending"))
