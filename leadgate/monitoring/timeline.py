"""An event's timeline: its history, followed by its pending work."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime

from leadgate.domain.outcome import OutcomeKind
from leadgate.monitoring.messages import describe_pause, format_failure
from leadgate.monitoring.store.history import MAX_HISTORY_ROWS, AttemptRow, DeliveryRow, EventHistoryRow
from leadgate.queue import attempts as attempt_log
from leadgate.repair.corrections import ACTION_CORRECTED
from leadgate.search.events import EventListRow
from leadgate.utils.formatting import format_destination, pluralize

# Values are (label, color_status).
_OUTCOME_LABELS = {
    OutcomeKind.SUCCESS: ("delivered to", "delivered"),
    OutcomeKind.RETRYABLE: ("failed at", "exhausted"),
    OutcomeKind.RATE_LIMITED: ("rate-limited at", "pending"),
    OutcomeKind.CREDENTIALS: ("blocked by its credentials or setup at", "exhausted"),
    OutcomeKind.TERMINAL: ("rejected by", "rejected"),
    OutcomeKind.WAIT: ("waiting for", "pending"),
    OutcomeKind.IGNORED: ("ignored by", "ignored"),
    OutcomeKind.QUARANTINED: ("quarantined at", "quarantined"),
}
# Rows of the `attempts` table that record a state transition instead of an attempt.
TRANSITION_LABELS = {
    attempt_log.ACTION_REPLAYED: ("Replayed {by}", "pending"),
    attempt_log.ACTION_RELEASED: ("Released {by}", "pending"),
    attempt_log.ACTION_DISCARDED: ("Discarded {by}", "ignored"),
    ACTION_CORRECTED: ("Corrected {by}", "pending"),
    attempt_log.ACTION_RETRIED: ("Retried from Prefect", "pending"),
    attempt_log.ACTION_REDRIVEN: ("Replayed automatically", "pending"),
    attempt_log.ACTION_REROUTED: ("Taken off its route", "ignored"),
    attempt_log.ACTION_DEAD_LETTERED: ("Set aside", "exhausted"),
}
# Rows that only name the actor of an entry that comes from the event's own columns.
ATTRIBUTION_ACTIONS = (attempt_log.ACTION_IMPORTED, attempt_log.ACTION_ERASED)
_INTERFACE_LABELS = {"console": "in the console", "cli": "on the command line"}
_ORIGIN_LABELS = {"pushed": "Received from", "pulled": "Pulled from", "imported": "Imported into"}
_KIND_DESCRIPTIONS = {
    "opt_out": "An opt-out: the person withdrew their consent.",
    "booking_rescheduled": "A booking was rescheduled.",
    "booking_canceled": "A booking was canceled.",
}


@dataclass(frozen=True)
class TimelineEntry:
    # None if no time was recorded, as for a crashed or running attempt.
    timestamp: datetime | None
    title: str
    detail: str = ""
    # The console displays the entry in the colour of this status.
    color_status: str = "pending"


def build_event_timeline(
    event: EventListRow,
    details: EventHistoryRow,
    deliveries: Sequence[DeliveryRow],
    attempts: Sequence[AttemptRow],
    is_routed: bool,
) -> list[TimelineEntry]:
    suffixes = {row.outcome: f" {_describe_actor(row)}" for row in attempts if row.outcome in ATTRIBUTION_ACTIONS}
    origin = f"{_ORIGIN_LABELS[event.origin]} {event.source}{suffixes.get(attempt_log.ACTION_IMPORTED, '')}"
    entries = [TimelineEntry(event.received_at, origin, _KIND_DESCRIPTIONS.get(event.kind, ""))]
    if event.conflicts_with:
        detail = f"Event {event.conflicts_with} came first under this key, with other answers."
        entries.append(TimelineEntry(event.received_at, "Quarantined", detail, "quarantined"))
    entries += _build_repeat_entries(details)
    entries += (_build_attempt_entry(attempt) for attempt in attempts if attempt.outcome not in ATTRIBUTION_ACTIONS)
    if event.erased_at:
        title = f"Erased{suffixes.get(attempt_log.ACTION_ERASED, '')}"
        entries.append(TimelineEntry(event.erased_at, title, "Only the hash of its key is kept.", "ignored"))
    entries.sort(key=lambda entry: entry.timestamp or event.received_at)
    if event.erased_at:
        return entries
    for delivery in deliveries:
        entries += _iter_unrecorded_attempt_entries(delivery, attempts)
    if event.status == "pending" and not is_routed:
        detail = f"The config has no route for {event.source}. Add one, or discard the lead."
        return [*entries, TimelineEntry(None, "Waiting for its source", detail)]
    entries += _iter_pending_event_entries(event, details)
    return entries + [entry for delivery in deliveries if (entry := _build_pending_delivery_entry(delivery))]


def _describe_actor(attempt: AttemptRow) -> str:
    # Rows from earlier releases have no actor.
    interface = _INTERFACE_LABELS.get(attempt.interface or "")
    return f"by {attempt.actor} {interface}" if interface else "by an operator"


def _build_repeat_entries(details: EventHistoryRow) -> list[TimelineEntry]:
    times = details.repeated_at
    if len(times) > 3:
        title = f"Repeated {pluralize(details.repeat_count, 'time')} up to here"
        return [TimelineEntry(times[0], title, "Each was recognized, and nothing was sent.", "ignored")]
    return [
        TimelineEntry(time, "Repeated by the sender", "It was recognized, and nothing was sent.", "ignored")
        for time in times
    ]


def _build_attempt_entry(attempt: AttemptRow) -> TimelineEntry:
    target = attempt.destination and format_destination(attempt.destination, attempt.part)
    detail = attempt.summary or format_failure(attempt.cause, attempt.reason)
    if attempt.outcome in TRANSITION_LABELS:
        template, color_status = TRANSITION_LABELS[attempt.outcome]
        title = template.format(by=_describe_actor(attempt))
        return TimelineEntry(attempt.finished_at, f"{title}: {target}" if target else title, detail, color_status)
    label, color_status = _OUTCOME_LABELS[OutcomeKind(attempt.outcome)]
    outcome = f"{label} {target}" if target else label.rpartition(" ")[0]
    if attempt.outcome == OutcomeKind.WAIT:
        return TimelineEntry(attempt.finished_at, outcome[0].upper() + outcome[1:], detail, color_status)
    name = f"Attempt {attempt.number}" if attempt.number else "Uncounted call"
    return TimelineEntry(attempt.finished_at, f"{name}: {outcome}", detail, color_status)


def _iter_unrecorded_attempt_entries(delivery: DeliveryRow, attempts: Sequence[AttemptRow]) -> Iterator[TimelineEntry]:
    recorded_numbers = {
        attempt.number
        for attempt in attempts
        if attempt.number and (attempt.destination, attempt.part) == (delivery.destination, delivery.part)
    }
    first = 1 if len(attempts) < MAX_HISTORY_ROWS else min(recorded_numbers, default=delivery.attempts + 1)
    last = delivery.attempts - delivery.is_in_call
    for number in sorted(set(range(first, last + 1)) - recorded_numbers):
        target = format_destination(delivery.destination, delivery.part)
        detail = f"Its worker stopped before it stored what {target} answered."
        yield TimelineEntry(None, f"Attempt {number} was cut short", detail, "exhausted")


def _iter_pending_event_entries(event: EventListRow, details: EventHistoryRow) -> Iterator[TimelineEntry]:
    if details.read_status == "processing":
        yield TimelineEntry(None, "A worker is reading it")
    elif details.read_status == "pending" and _is_in_future(details.due_at):
        yield TimelineEntry(details.due_at, "Waiting to be read", event.cause or "")
    elif details.read_status == "pending":
        yield TimelineEntry(None, "Waiting for a worker")
    elif details.read_status == "exhausted" and details.due_at:
        yield TimelineEntry(details.due_at, "Will be replayed by itself")
    elif details.awaits_recovery:
        yield TimelineEntry(None, "Will be replayed once its source's leads can be read again")


def _build_pending_delivery_entry(delivery: DeliveryRow) -> TimelineEntry | None:
    target = format_destination(delivery.destination, delivery.part)
    if delivery.is_in_call:
        return TimelineEntry(None, f"Being delivered to {target}")
    if delivery.status == "exhausted" and delivery.due_at:
        return TimelineEntry(delivery.due_at, f"Will be replayed by itself: {target}")
    if delivery.awaits_recovery:
        return TimelineEntry(None, f"Will be replayed once {target} works again")
    if delivery.status not in ("pending", "processing"):
        return None
    if delivery.paused_by:
        cause = "" if delivery.paused_by == "operator" else f" ({delivery.pause_cause})"
        detail = describe_pause(delivery.paused_by, delivery.pause_cause, delivery.pause_actor) + cause
        return TimelineEntry(None, f"Waiting for {target}, which is paused", detail)
    if _is_in_future(delivery.due_at):
        detail = format_failure(delivery.cause, delivery.last_error)
        return TimelineEntry(delivery.due_at, f"Waiting to go to {target}", detail)
    # A delivery without `due_at` waits for the extraction, which has its own entry.
    return TimelineEntry(None, f"Waiting for its turn at {target}") if delivery.due_at else None


def _is_in_future(timestamp: datetime | None) -> bool:
    return timestamp is not None and timestamp > datetime.now(UTC)
