"""Queries on `crm_links`: each person's record in each account, with its field versions and unconfirmed write."""

from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from typing import Any
from uuid import UUID

from pydantic_core import to_json

from leadgate.database.connection import Database

# Values of `unconfirmed_write` for creates. For an update it holds the version of the newest event.
UNCONFIRMED_CREATE, UNCONFIRMED_CREATE_BY_PHONE = "create", "create by phone"


@dataclass(frozen=True, slots=True)
class CrmLink:
    """A row of `crm_links`, whose comments explain the columns."""

    person_id: UUID
    account: str
    destination: str
    email: str | None = None
    record_id: str | None = None
    record_url: str | None = None
    field_versions: dict[str, str] = field(default_factory=dict)
    unconfirmed_write: str | None = None
    # How much longer the unconfirmed write may be committed.
    seconds_left: float = 0
    replaced: dict[str, dict[str, Any] | None] = field(default_factory=dict)
    owner: str | None = None
    round_robin: str | None = None
    # The revision that was read; 0 if there was no row.
    revision: int = 0
    owner_reason: str | None = None

    @property
    def unconfirmed_update(self) -> str | None:
        is_update = self.unconfirmed_write not in (UNCONFIRMED_CREATE, UNCONFIRMED_CREATE_BY_PHONE)
        return self.unconfirmed_write if is_update and self.seconds_left else None


async def fetch_crm_links(
    db: Database,
    account: str,
    *,
    person_ids: Iterable[UUID] = (),
    emails: Iterable[str] = (),
    record_ids: Iterable[str] = (),
) -> list[CrmLink]:
    """Return the links that match any of the filters, in `account` or in an unknown account."""
    return await db.without_seqscan.fetch_as(
        CrmLink,
        """SELECT person_id, account, destination, record_id, record_url, field_versions,
               unconfirmed_write, coalesce(replaced, '{}') AS replaced, owner, round_robin, owner_reason,
               greatest(0, date_part('epoch', unconfirmed_until - now())) AS seconds_left,
               revision, (SELECT email FROM people WHERE id = person_id) AS email
           FROM crm_links
           WHERE (account = %(account)s OR account ~ '^(destination|key) ')
               AND (record_id = ANY(%(ids)b::text[]) OR person_id = ANY(%(people)b::uuid[]
                   || ARRAY(SELECT id FROM people WHERE email = ANY(%(emails)b::text[]))))""",
        {"account": account, "people": [*person_ids], "emails": [*emails], "ids": [*record_ids]},
    )


async def delete_crm_link(db: Database, person_id: UUID, record_id: str, destination: str) -> None:
    await db.execute(
        t"DELETE FROM crm_links WHERE (person_id, record_id, destination) = ({person_id}, {record_id}, {destination})"
    )


def compute_next_link_revision(link: CrmLink, account: str) -> int:
    """Return the revision that `save_crm_links` assigns to `link`."""
    return link.revision + 1 if link.account == account else 1


async def save_crm_links(db: Database, account: str, destination: str, links: Iterable[CrmLink]) -> set[UUID]:
    """Save each link whose revision is unchanged since it was fetched, and return the saved person ids.

    A link whose account was unknown moves to `account`. Links of erased people are skipped.
    """
    rows = [replace(link, revision=compute_next_link_revision(link, account)) for link in links]
    if not rows:
        return set()
    return await db.without_seqscan.fetch_set(
        """WITH incoming AS (
               SELECT * FROM jsonb_to_recordset(%(rows)s::jsonb) AS incoming (person_id uuid,
                   account text, record_id text, record_url text, field_versions jsonb,
                   unconfirmed_write text, seconds_left float8, replaced jsonb, owner text,
                   round_robin text, revision integer, owner_reason text)
           ), saved AS (
               INSERT INTO crm_links AS stored
               SELECT person_id, %(account)s, %(destination)s, record_id, record_url,
                   field_versions, unconfirmed_write,
                   CASE WHEN unconfirmed_write IS NOT NULL
                        THEN now() + make_interval(secs => seconds_left) END,
                   nullif(replaced, '{}'), owner, round_robin, revision, owner_reason
               FROM incoming JOIN people ON id = person_id AND id = ANY(%(people)b::uuid[])
               ORDER BY person_id FOR KEY SHARE OF people
               ON CONFLICT (person_id, account) DO UPDATE
               SET (destination, record_id, record_url, field_versions, unconfirmed_write,
                    unconfirmed_until, replaced, owner, round_robin, revision, owner_reason)
                 = (excluded.destination, excluded.record_id, excluded.record_url,
                    excluded.field_versions, excluded.unconfirmed_write, excluded.unconfirmed_until,
                    excluded.replaced, excluded.owner, excluded.round_robin, excluded.revision, excluded.owner_reason)
               WHERE stored.revision = excluded.revision - 1
               RETURNING person_id
           ), moved AS (
               DELETE FROM crm_links AS old USING incoming JOIN saved USING (person_id)
               WHERE incoming.account <> %(account)s AND old.person_id = ANY(%(people)b::uuid[])
                   AND (old.person_id, old.account) = (incoming.person_id, incoming.account)
           )
           TABLE saved""",
        {
            "account": account,
            "destination": destination,
            "people": [link.person_id for link in rows],
            "rows": to_json(rows, inf_nan_mode="null").decode(),
        },
    )


async def delete_field_versions(db: Database, person_id: UUID, event_id: UUID) -> None:
    """Delete the versions that an event left on a person whom it no longer has, so that it outranks none of theirs."""
    await db.execute(
        t"""UPDATE crm_links SET revision = revision + 1, field_versions = field_versions - ARRAY(
                SELECT key FROM jsonb_each_text(field_versions) WHERE right(value, 32) = {event_id.hex})
            WHERE person_id = {person_id}"""
    )
