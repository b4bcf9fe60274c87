-- False for a person who is known only from events of another kind than 'lead'.
ALTER TABLE people ADD COLUMN has_leads boolean NOT NULL DEFAULT true;

ALTER TABLE phones
    -- True for the person's current phone. A replaced phone, or one that a public form added to a known email, is kept
    -- for `trace`, search and erasure, and matches no lead.
    ADD COLUMN is_identifying boolean NOT NULL DEFAULT true,
    -- The submission time of the newest lead with the identifying phone. If it is NULL, a lead of any age replaces it.
    ADD COLUMN submitted_at timestamptz;

ALTER TABLE payloads
    -- True if the lead joined its person through a phone. If it has no name, it fills only empty properties.
    ADD COLUMN is_phone_match boolean NOT NULL DEFAULT false,
    -- The same, for the destinations at which it joined an existing record through a phone.
    ADD COLUMN phone_match_destinations text[];

-- The newest purged event. Answers that the person sent before it are no longer a repeat.
ALTER TABLE purged_people ADD COLUMN last_event_id uuid;
UPDATE purged_people SET last_event_id = newest.event_id
FROM (SELECT DISTINCT ON (person_id) person_id, event_id FROM purged_event_digests
      ORDER BY person_id, event_id DESC) AS newest
WHERE purged_people.person_id = newest.person_id;

-- Event ids are ordered by time, so these also find a person's events after a given one.
DROP INDEX events_by_email, events_by_person;
CREATE INDEX events_by_email ON events (email, id) WHERE email IS NOT NULL;
CREATE INDEX events_by_person ON events (person_id, id) WHERE person_id IS NOT NULL;

-- A person's current phone is that of their `local` contact, else the newest in their events, else their only one.
-- The ledger does not record which sources are public. A CAPTCHA result shows it, and so does a contact's phone that
-- has no version although a webhook sent it.
WITH submitted AS (
    SELECT person_id, phone, min(received_at) AS first_received_at,
        max(least(submitted_at, received_at)) FILTER (WHERE NOT is_fill_only) AS submitted_at,
        bool_and(captcha IS NOT NULL) AS has_only_captchas,
        bool_and(origin = 'pushed' AND NOT is_billing) AS has_only_webhooks
    FROM events JOIN payloads ON event_id = id,
        coalesce('phone' = ANY(billing_fields), false) AS is_billing,
        LATERAL (SELECT is_billing OR captcha IS NOT NULL AS is_fill_only) AS derived
    WHERE person_id IS NOT NULL AND phone IS NOT NULL GROUP BY 1, 2
), emailed AS (
    SELECT person_id, min(received_at) AS first_phoneless_at FROM events
    WHERE person_id IS NOT NULL AND email IS NOT NULL AND phone IS NULL GROUP BY 1
), ranked AS (
    SELECT person_id, phones.phone, submitted.submitted_at,
        rank() OVER newest_first = 1
        -- Without evidence for one of several phones, none identifies the person.
        AND count(*) OVER (newest_first RANGE CURRENT ROW) = 1
        AND NOT coalesce(
            (has_only_captchas
             OR has_only_webhooks AND contacts.phone = phones.phone AND NOT field_versions ? 'phone')
            AND first_phoneless_at < first_received_at,
            false) AS is_identifying
    FROM phones LEFT JOIN submitted USING (person_id, phone) LEFT JOIN contacts USING (person_id)
        LEFT JOIN emailed USING (person_id)
    WINDOW newest_first AS (PARTITION BY person_id
        ORDER BY coalesce(contacts.phone = phones.phone AND field_versions ? 'phone', false) DESC,
            submitted.submitted_at DESC NULLS LAST, coalesce(contacts.phone = phones.phone, false) DESC)
)
UPDATE phones SET is_identifying = ranked.is_identifying,
    submitted_at = CASE WHEN ranked.is_identifying THEN ranked.submitted_at END
FROM ranked WHERE (phones.person_id, phones.phone) = (ranked.person_id, ranked.phone)
    AND (ranked.submitted_at IS NOT NULL OR NOT ranked.is_identifying);

CREATE INDEX phones_identifying ON phones (phone) WHERE is_identifying;
