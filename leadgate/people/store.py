"""Queries on the `people`, `phones` and `aliases` tables."""

from collections.abc import AsyncIterator, Collection, Iterable, Mapping, Sequence
from contextlib import asynccontextmanager
from typing import NamedTuple
from uuid import UUID

from pydantic_core import to_json

from leadgate.database.connection import Connection, ConnectionPool, Database
from leadgate.people.identity import LeadIdentity, Person, PersonIndex, PersonMatch


class PersonLookupKeys(NamedTuple):
    """The values by which a destination may search for a person's record."""

    id: UUID
    email: str | None
    phones: list[str]
    # None if another person has the same identifying phone. A CRM's search index may not show that yet.
    identifying_phone: str | None
    name_hashes: list[str]


@asynccontextmanager
async def lock_people(pool: ConnectionPool) -> AsyncIterator[Connection]:
    """Open a transaction that excludes all other identity resolution and erasure. Send no request inside it."""
    async with pool.transaction() as connection:
        await connection.execute("SELECT pg_advisory_xact_lock(hashtextextended('people', 0))")
        yield connection


async def resolve_people(connection: Connection, identities: Sequence[LeadIdentity]) -> list[Person]:
    return [match.person for match in await match_people(connection, identities)]


async def match_people(connection: Connection, identities: Sequence[LeadIdentity]) -> list[PersonMatch]:
    """Find or create the person of each of `identities`, in order. `connection` must be from `lock_people`."""
    # Two holders prove that a phone is shared, if the batch cannot replace their phones. After that, only an exact
    # name can match.
    candidates = await connection.execute(
        """WITH lead AS (
               SELECT * FROM jsonb_to_recordset(%(leads)s::jsonb)
                   AS lead (email text, phone text, name_hashes text[], previous_person_id uuid)
           ), email_match AS (SELECT id FROM people WHERE email = ANY(ARRAY(SELECT email FROM lead)))
           SELECT id, email, name_hashes, has_leads, identifying.*,
               ARRAY(SELECT phone FROM phones WHERE person_id = people.id) AS phones,
               ARRAY(SELECT email FROM aliases WHERE person_id = people.id) AS aliases
           FROM people LEFT JOIN LATERAL (
               SELECT phone, submitted_at FROM phones WHERE person_id = people.id AND is_identifying LIMIT 1
           ) AS identifying ON true
           WHERE id = ANY(ARRAY(
               TABLE email_match
               UNION SELECT previous_person_id FROM lead
               UNION SELECT phone_match.person_id FROM (SELECT DISTINCT phone FROM lead) AS lead_phone, LATERAL (
                   SELECT person_id FROM phones
                   WHERE phone = lead_phone.phone AND is_identifying AND person_id NOT IN (TABLE email_match)
                   LIMIT 2) AS phone_match
               UNION SELECT name_match.id FROM lead, LATERAL (
                   SELECT id FROM phones JOIN people ON id = person_id
                   WHERE phone = lead.phone AND is_identifying AND people.email IS NULL
                       AND people.name_hashes @> lead.name_hashes AND people.name_hashes <@ lead.name_hashes
                   LIMIT 1) AS name_match
               WHERE lead.email IS NULL))""",
        {"leads": to_json(identities).decode()},
    )
    index = PersonIndex(
        Person(
            row.id,
            row.email,
            frozenset(row.name_hashes),
            frozenset(row.phones),
            frozenset(row.aliases),
            identifying_phone=row.phone,
            phone_submitted_at=row.submitted_at,
            has_leads=row.has_leads,
        )
        for row in await candidates.fetchall()
    )
    matches = [index.resolve_person(identity) for identity in identities]
    if index.changed_people:
        await connection.execute(
            """WITH person AS (
                   SELECT * FROM jsonb_to_recordset(%(people)s::jsonb) AS person (
                       id uuid, email text, name_hashes text[], has_leads boolean,
                       phones text[], identifying_phone text, phone_submitted_at timestamptz)
               ), saved AS (
                   INSERT INTO people (id, email, name_hashes, has_leads)
                   SELECT id, email, name_hashes, has_leads FROM person
                   ON CONFLICT (id) DO UPDATE
                   SET email = excluded.email, name_hashes = excluded.name_hashes, has_leads = excluded.has_leads
               )
               INSERT INTO phones AS existing (phone, person_id, is_identifying, submitted_at)
               SELECT phone, id, phone IS NOT DISTINCT FROM identifying_phone,
                   CASE phone WHEN identifying_phone THEN phone_submitted_at END
               FROM person, unnest(phones) AS phone
               ON CONFLICT (phone, person_id) DO UPDATE
               SET is_identifying = excluded.is_identifying, submitted_at = excluded.submitted_at
               WHERE existing.is_identifying OR excluded.is_identifying""",
            {"people": to_json(list(index.changed_people)).decode()},
        )
    return matches


async def fetch_person_lookup_keys(db: Database, person_ids: Iterable[UUID]) -> dict[UUID, PersonLookupKeys]:
    """Return the current keys by person id. An erased person has no entry."""
    rows = await db.without_seqscan.fetch_as(
        PersonLookupKeys,
        """SELECT id, email, ARRAY(SELECT phone FROM phones WHERE person_id = people.id) AS phones,
               -- OFFSET 0 keeps the planner from scanning the index of all identifying phones for each person.
               (SELECT phone FROM (SELECT * FROM phones WHERE person_id = people.id OFFSET 0) AS own
                WHERE is_identifying AND NOT EXISTS (
                   SELECT FROM phones WHERE phone = own.phone AND is_identifying AND person_id <> own.person_id OFFSET 0
               ) LIMIT 1) AS identifying_phone,
               name_hashes
           FROM people WHERE id = ANY(%(ids)b::uuid[])""",
        {"ids": list(person_ids)},
    )
    return {row.id: row for row in rows}


async def fetch_non_identifying_phones(
    db: Database, emails: Collection[str], phones: Collection[str]
) -> set[tuple[str, str]]:
    """Return the (email, phone) pairs in which the email's person has the phone, but is not identified by it."""
    rows = await db.without_seqscan.fetch_rows(
        t"""SELECT email, phone FROM phones JOIN (
                SELECT email, id FROM people WHERE email = ANY({list(emails):b}::text[])
                UNION SELECT email, person_id FROM aliases WHERE email = ANY({list(emails):b}::text[])
            ) AS holder (email, person_id) USING (person_id)
            WHERE phone = ANY({list(phones):b}::text[]) GROUP BY 1, 2 HAVING NOT bool_or(is_identifying)"""
    )
    return {(email, phone) for email, phone in rows}


async def save_phone_matches(
    db: Database, destination: str, event_ids: Collection[UUID], names: Mapping[UUID, Collection[str]]
) -> None:
    """Store what nameless leads have joined through a phone at `destination`, which a later lookup cannot tell.

    `event_ids` stay fill-only there. `names` holds each record's name hashes by person id, so that a lead with another
    name joins neither the person nor their record.
    """
    async with lock_people(db.without_seqscan) as connection:
        await connection.execute(
            t"""WITH named AS (
                    UPDATE people SET name_hashes = ARRAY(SELECT jsonb_array_elements_text(value))
                    FROM jsonb_each({to_json(names).decode()}::jsonb) WHERE id = key::uuid AND name_hashes = '{{}}')
                UPDATE payloads SET phone_match_destinations
                    = array_remove(phone_match_destinations, {destination}) || {destination}::text
                WHERE event_id = ANY({list(event_ids):b}::uuid[])"""
        )


async def add_email_aliases(db: Database, aliases: Collection[tuple[UUID, str]]) -> None:
    """Store the other emails on people's CRM records. `aliases` holds (person id, email) pairs."""
    if aliases:
        await db.without_seqscan.execute(
            """INSERT INTO aliases
               SELECT alias.email, id FROM unnest(%(ids)b::uuid[], %(emails)b::text[]) AS alias (id, email)
               JOIN people USING (id) WHERE people.email IS DISTINCT FROM alias.email
               ORDER BY 1, 2 FOR KEY SHARE OF people
               ON CONFLICT DO NOTHING""",
            {"ids": [person_id for person_id, _ in aliases], "emails": [email for _, email in aliases]},
        )
