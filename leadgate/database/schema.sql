-- The current schema, for reference. Ledgers are created and changed only by the files in migrations/, and
-- tests/leadgate/database/test_migrations.py checks that those produce this schema.
--
-- Names from earlier releases: "read" means extracted, and a "part" is a follow-up.


-- Infrastructure (leadgate/database) ----------------------------------------------------------------------------------

-- The migration files that have been applied.
CREATE TABLE migrations (
    name text PRIMARY KEY,
    applied_at timestamptz NOT NULL DEFAULT now()
);

-- A key-value store that all processes share: watermarks, heartbeats, config hashes and config errors.
CREATE TABLE facts (
    name text PRIMARY KEY,
    value text NOT NULL
);

-- Named leases. Unlogged, because each write under a lease also checks a revision, so a lost lease is harmless.
CREATE UNLOGGED TABLE leases (
    -- A hash, because the name can contain an email.
    name bigint PRIMARY KEY,
    holder uuid NOT NULL,
    held_until timestamptz NOT NULL
);

-- Outbound rate limits, shared by all workers.
CREATE TABLE rate_caps (
    name text PRIMARY KEY,
    -- The end of the last reserved slot.
    next_call_at timestamptz NOT NULL
);


-- Events (leadgate/ingestion, leadgate/pipeline) ----------------------------------------------------------------------

-- One row for each submission. It is also the queue entry for the submission's extraction.
CREATE TABLE events (
    id uuid PRIMARY KEY,
    source text NOT NULL,
    origin text NOT NULL DEFAULT 'pushed' CHECK (origin IN ('pushed', 'pulled', 'imported')),
    -- 'lead' until the event is extracted.
    kind text NOT NULL DEFAULT 'lead' CHECK (kind IN ('lead', 'opt_out', 'booking_rescheduled', 'booking_canceled')),
    -- For an opt-out that Leadgate created from a form's "no", the lead's event. See pipeline/derived_opt_outs.py.
    derived_from uuid,
    received_at timestamptz NOT NULL DEFAULT now(),
    -- By the sender's clock.
    submitted_at timestamptz,

    -- The SHA-256 of the dedupe key, so that a key of any length fits the index.
    key bytea NOT NULL,
    -- The key for display, truncated to 255 characters.
    key_text text NOT NULL,
    -- True if the key cannot contain personal data, so that erasure keeps `key_text`.
    key_is_opaque boolean NOT NULL DEFAULT false,
    -- After this time, the same key starts a new event.
    key_expires_at timestamptz,
    -- A hash of the answers. NULL after erasure, when any body with this key is a repeat.
    fingerprint bytea,
    -- The original event, if this one has the same key and a different fingerprint.
    conflicts_with uuid,

    email text,
    phone text,
    -- Set by extraction. There is no foreign key, which would cost each lead a lookup and a lock.
    person_id uuid,

    -- The state of the extraction. These columns mean the same as those in `deliveries`.
    read_status text NOT NULL DEFAULT 'pending' CHECK (read_status IN
        ('pending', 'processing', 'read', 'rejected', 'exhausted', 'ignored', 'quarantined')),
    lane smallint NOT NULL DEFAULT 0,
    due_at timestamptz DEFAULT now(),
    claim uuid,
    failures smallint NOT NULL DEFAULT 0,
    redrives smallint NOT NULL DEFAULT 0,
    recovery_redrives smallint NOT NULL DEFAULT 0,
    redrive_until timestamptz,
    lost_workers smallint NOT NULL DEFAULT 0,
    -- The number of extraction attempts that produced no lead.
    read_attempts integer NOT NULL DEFAULT 0,
    -- True if an operator has released the event from quarantine.
    released boolean NOT NULL DEFAULT false,
    -- True if an operator has released the event while it was ignored. A rule or a step then cannot ignore it.
    is_delivery_forced boolean NOT NULL DEFAULT false,
    -- If set, the next extraction adds only these destinations, unless it also removes one from the route.
    replay_destinations text[],

    -- `sum_up_events` aggregates these from the extraction and the deliveries.
    status text NOT NULL DEFAULT 'pending' CHECK (status IN
        ('pending', 'processing', 'delivered', 'rejected', 'exhausted', 'ignored', 'quarantined')),
    attempts integer NOT NULL DEFAULT 0,
    -- The extraction's error until it succeeds, then that of the worst delivery.
    cause text,
    last_error text,
    finished_at timestamptz,
    first_delivered_at timestamptz,

    erased_at timestamptz,

    -- The event's own Prefect flow run, and the batch run that processed it.
    flow_run_id uuid,
    batch_run_id uuid,
    -- The claim that is executing `flow_run_id`. Only one may do so at a time.
    run_claim uuid,
    -- If `recorded` differs from `revision`, the flow run does not show the event's current state yet.
    revision integer NOT NULL DEFAULT 0,
    recorded integer NOT NULL DEFAULT 0,

    -- NULL unless the event was received during its source's dry run, and has not been routed since. A 'held' event is
    -- only previewed. A 'replayed' one is delivered if the dry run has ended. See pipeline/dry_run.py.
    dry_run text,

    -- Set only if the sender's webhook and API may give a submission different ids. It is the SHA-256 of the person's
    -- identifier without any operator's choice. Unlike `email` and `phone`, no extraction or correction changes it.
    match_hash bytea,

    -- Deduplication depends on this constraint.
    CONSTRAINT one_event_per_key UNIQUE (source, key),
    CONSTRAINT reading_is_claimed CHECK ((read_status = 'processing') = (claim IS NOT NULL)),
    CONSTRAINT final_has_a_time CHECK ((status IN ('pending', 'processing')) = (finished_at IS NULL))
);
-- NOT VALID, so that the upgrade does not scan the table.
ALTER TABLE events ADD CONSTRAINT dry_run_is_known CHECK (dry_run IN ('held', 'replayed')) NOT VALID;
CREATE INDEX events_by_time ON events (received_at);
-- Lists date an imported or pulled event by its submission, as reports do. See `EVENT_DATE` in search/filters.py.
CREATE INDEX events_by_date
    ON events ((CASE origin WHEN 'pushed' THEN received_at ELSE least(submitted_at, received_at) END), id);
-- Event ids are ordered by time, so these also find a person's events after a given one.
CREATE INDEX events_by_email ON events (email, id) WHERE email IS NOT NULL;
CREATE INDEX events_by_person ON events (person_id, id) WHERE person_id IS NOT NULL;
-- An event that has a person is found through `phones`.
CREATE INDEX events_by_phone ON events (phone) WHERE phone IS NOT NULL AND person_id IS NULL;
CREATE INDEX events_by_match_hash ON events (match_hash) WHERE match_hash IS NOT NULL;
CREATE INDEX events_by_conflict ON events (conflicts_with) WHERE conflicts_with IS NOT NULL;
CREATE INDEX events_to_read ON events (source, lane, due_at) WHERE read_status = 'pending';
CREATE INDEX events_claimed ON events (claim) WHERE claim IS NOT NULL;
CREATE INDEX events_to_redrive ON events (due_at) WHERE read_status = 'exhausted' AND due_at IS NOT NULL;
CREATE INDEX events_to_record ON events (finished_at)
    WHERE recorded <> revision AND run_claim IS NULL AND finished_at IS NOT NULL;
CREATE INDEX events_unfinished ON events (received_at) WHERE finished_at IS NULL;
CREATE INDEX events_unreadable ON events (finished_at) WHERE read_status IN ('rejected', 'exhausted');
CREATE INDEX events_quarantined ON events (finished_at) WHERE read_status = 'quarantined';
CREATE INDEX events_pulled ON events (source, received_at) WHERE origin = 'pulled';
-- Groups failures with an index-only scan.
CREATE INDEX events_set_aside ON events (status, source, cause, received_at)
    WHERE status IN ('rejected', 'exhausted', 'quarantined', 'ignored');

-- An event's content. It is a separate table so that a status change does not copy it, and erasure deletes it whole.
CREATE TABLE payloads (
    event_id uuid PRIMARY KEY REFERENCES events ON DELETE CASCADE,
    body bytea NOT NULL,
    content_type text NOT NULL,
    -- The response of the sender's API, if `body` holds only a lead's id.
    fetched bytea,
    -- An operator's corrected email or phone, which overrides the body's.
    correction jsonb,
    -- 'passed', or the reason for failure. A token can be verified only once, so only a repeat's token changes it.
    captcha text,
    -- The unverified CAPTCHA tokens of repeats, oldest first, and when the last one arrived.
    resent_tokens text[],
    resent_at timestamptz,
    -- The cached results of user steps, as a list of {step, input, changes, failure}. A replay clears it.
    steps json,

    -- The results of the last extraction.
    lead json,
    -- The fields of `lead` that came from billing details, and so overwrite nothing in a CRM.
    billing_fields text[],
    -- The present label of each answer in `lead`, by its question's vendor id and former labels. NULL if it has none.
    answer_aliases json,
    -- True if the lead joined its person through a phone. If it has no name, it fills only empty properties.
    is_phone_match boolean NOT NULL DEFAULT false,
    -- The same, for the destinations at which it joined an existing record through a phone.
    phone_match_destinations text[],
    -- The round robin of owners that a rule chose.
    owners text[],
    -- The names of the rules that matched, in order.
    rules text[],
    -- What a dry run would have sent: a list with one object for each destination.
    previews json
);
-- Finds the latest CAPTCHA results, since event ids are ordered by time.
CREATE INDEX payloads_with_captcha ON payloads (event_id) WHERE captcha IS NOT NULL;

-- One row for each repeat. Insert-only, so that concurrent repeats never wait for one another.
CREATE TABLE repeats (
    event_id uuid NOT NULL REFERENCES events ON DELETE CASCADE,
    source text NOT NULL,
    received_at timestamptz NOT NULL DEFAULT now()
);
CREATE INDEX repeats_by_event ON repeats (event_id, received_at);

-- Counts of the requests that the intake refused.
CREATE TABLE refusals (
    -- '' if the URL named no configured source.
    source text NOT NULL,
    reason text NOT NULL,
    count bigint NOT NULL,
    -- The count since the last hour without a refusal.
    recent bigint NOT NULL,
    last_at timestamptz NOT NULL DEFAULT now(),
    PRIMARY KEY (source, reason)
);


-- Forms (leadgate/forms, leadgate/ingestion/file_import) --------------------------------------------------------------

-- A source's bodies with one vendor's form id or, without one, a similar set of questions.
CREATE TABLE forms (
    id uuid PRIMARY KEY,
    source text NOT NULL,
    -- '' if the bodies have no form id.
    vendor_id text NOT NULL,
    title text,
    -- True for the columns of imported files, which never join a form that is pushed or pulled.
    is_imported boolean NOT NULL,
    -- True if its last body was unauthenticated, so that anyone may have chosen its labels.
    is_public boolean NOT NULL,
    event_count bigint NOT NULL,
    -- The number of samples. A sample is a current event from someone who sent none of the form's latest events.
    sample_count bigint NOT NULL,
    last_question_number integer NOT NULL,
    first_seen_at timestamptz NOT NULL,
    last_seen_at timestamptz NOT NULL
);
CREATE INDEX forms_by_source ON forms (source);

-- How each question was last mapped, and how often it was seen. It contains no answers.
CREATE TABLE form_questions (
    form_id uuid NOT NULL REFERENCES forms ON DELETE CASCADE,
    -- Unique in its form, and never reused.
    number integer NOT NULL,
    vendor_id text,
    label text NOT NULL,
    -- Newest first. Only an authenticated source has them.
    former_labels text[] NOT NULL,
    -- Other names by which a config can refer to it, such as Typeform's ref. Likewise only if authenticated.
    aliases text[] NOT NULL,
    -- Its index in the last body that had it.
    position integer NOT NULL,
    field text,
    decided_by text CHECK (decided_by IN ('config', 'operator', 'type', 'label', 'suggested')),
    reason text NOT NULL,
    seen_count bigint NOT NULL,
    first_seen_at timestamptz NOT NULL,
    last_seen_at timestamptz NOT NULL,
    -- A recent event that answered it. It may have been purged.
    example_event_id uuid,
    -- One bit for each of the form's samples up to `last_sample`, which is the lowest bit. Set if it had the question.
    presence_bits integer NOT NULL,
    -- `forms.sample_count` at the last sample that had it.
    last_sample bigint NOT NULL,
    -- The number of samples that had it.
    sample_count bigint NOT NULL,
    PRIMARY KEY (form_id, number)
);

-- The form of each event. An event that has a row here is not counted again.
CREATE TABLE form_events (
    event_id uuid PRIMARY KEY REFERENCES payloads ON DELETE CASCADE,
    form_id uuid NOT NULL REFERENCES forms ON DELETE CASCADE,
    question_numbers integer[] NOT NULL
);
CREATE INDEX form_events_by_form ON form_events (form_id, event_id);

-- Extracted bodies that are not yet in the tables above, one row for each distinct set of decisions in a batch.
-- Extraction only appends, so workers never wait for one another. See forms/recording.py.
CREATE TABLE form_observations (
    id bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    source text NOT NULL,
    event_ids uuid[] NOT NULL,
    -- A `FormObservation`.
    observation json NOT NULL
);

-- The field that an operator chose for a question. Neither the limits on forms nor the purge delete it.
CREATE TABLE operator_decisions (
    source text NOT NULL,
    -- The two parts of a `QuestionKey`.
    form_vendor_id text NOT NULL,
    question text NOT NULL,
    -- NULL for no field.
    field text,
    decided_at timestamptz NOT NULL DEFAULT now(),
    -- The user who chose it. NULL in rows from earlier releases.
    actor text,
    PRIMARY KEY (source, form_vendor_id, question)
);

-- The user's choices for the imported files that have the same headings. It holds no heading and no cell value.
CREATE TABLE import_layouts (
    source text NOT NULL,
    -- The digest of the sorted, normalized headings.
    headings_digest bytea NOT NULL,
    -- The digest of a heading, mapped to its chosen field, or to null for no field.
    fields jsonb NOT NULL,
    -- True if the user chose the row that has these headings.
    is_header_chosen boolean NOT NULL,
    PRIMARY KEY (source, headings_digest)
);


-- Pulls (leadgate/ingestion/pull) -------------------------------------------------------------------------------------

-- The cursor and health of each listing that a source pulls.
CREATE TABLE pulls (
    source text NOT NULL,
    -- For example, 'form aBc123'.
    listing text NOT NULL,
    -- Earlier submissions are not pulled.
    starts_at timestamptz NOT NULL,
    -- The cursor: the start time of the last pull that reached its last page.
    pulled_until timestamptz NOT NULL,
    succeeded_at timestamptz,
    tried_at timestamptz,
    -- The last pull's error. It contains no token and no personal data.
    failure text,
    failing_since timestamptz,
    -- True if a retry cannot succeed, as with a rejected token.
    needs_operator boolean NOT NULL DEFAULT false,
    -- From the sender's Retry-After.
    retry_at timestamptz,
    PRIMARY KEY (source, listing)
);

-- For an event that arrived both by webhook and by pull, the copy that arrived second. A pulled copy is stored only if
-- the sender's ids may differ, so that no further submission is matched to the event.
CREATE TABLE second_copies (
    event_id uuid PRIMARY KEY REFERENCES events ON DELETE CASCADE,
    source text NOT NULL,
    key bytea NOT NULL,
    -- Later webhooks are compared with this fingerprint, not with that of the pulled body.
    fingerprint bytea,
    -- `IntakeEntry.id`, by which a retried insert recognizes its own row.
    arrival_id bytea NOT NULL
);
CREATE INDEX second_copies_by_key ON second_copies (source, key);


-- Queue (leadgate/queue) ----------------------------------------------------------------------------------------------

-- A worker's lease on events or deliveries. It expires unless it is renewed.
CREATE TABLE claims (
    id uuid PRIMARY KEY,
    lease_until timestamptz NOT NULL,
    -- The Prefect flow run that holds it.
    run_id uuid,
    -- The events whose status is recomputed when the claim ends or expires.
    event_ids uuid[] NOT NULL DEFAULT '{}'
);

-- One row for each event and destination, and one for each follow-up.
CREATE TABLE deliveries (
    event_id uuid NOT NULL REFERENCES events ON DELETE CASCADE,
    destination text NOT NULL,
    -- '' for the lead itself. Otherwise the name of a follow-up, such as 'note'.
    part text NOT NULL DEFAULT '',
    source text NOT NULL,

    status text NOT NULL DEFAULT 'pending' CHECK (status IN
        ('pending', 'processing', 'delivered', 'rejected', 'exhausted', 'ignored')),
    -- 0: new leads. 1: replays and imports, which never delay lane 0. 2: rows that crash workers, processed singly.
    lane smallint NOT NULL DEFAULT 0,
    -- A hash of the config that routed it. Under another config, its event is extracted again first.
    config_digest text NOT NULL DEFAULT '',
    queued_at timestamptz NOT NULL DEFAULT now(),
    -- If pending: the queue order, or NULL until the event is extracted again. If exhausted: the next redrive, if any.
    due_at timestamptz,
    claim uuid,
    -- If processing: true during a request, and false between attempts.
    is_in_call boolean NOT NULL DEFAULT false,
    attempts integer NOT NULL DEFAULT 0,
    -- Failed attempts since the last replay or redrive. The third sets the status to 'exhausted'.
    failures smallint NOT NULL DEFAULT 0,
    redrives smallint NOT NULL DEFAULT 0,
    -- The number of times that the end of an outage has redriven it since the last replay.
    recovery_redrives smallint NOT NULL DEFAULT 0,
    -- NULL for an exhausted row that must not be redriven: `redrive` is off, or it was dead-lettered.
    redrive_until timestamptz,
    -- The number of consecutive workers that were lost during its attempt.
    lost_workers smallint NOT NULL DEFAULT 0,

    -- `cause` groups failures and contains no personal data. `last_error` may quote the lead.
    cause text,
    last_error text,
    record_id text,
    record_url text,
    -- The email of the record's owner in the CRM.
    owner text,
    -- The lead and the person as of the last success, if a later extraction has changed them.
    sent_lead json,
    sent_person_id uuid,
    -- The number of corrections since the row was created. Each one changes the idempotency key.
    correction_count integer NOT NULL DEFAULT 0,
    -- The input of a follow-up. It may contain personal data.
    details jsonb,
    last_attempt_at timestamptz,
    finished_at timestamptz,
    first_delivered_at timestamptz,

    PRIMARY KEY (event_id, destination, part),
    CONSTRAINT processing_is_claimed CHECK ((status = 'processing') = (claim IS NOT NULL)),
    CONSTRAINT final_has_a_time CHECK ((status IN ('pending', 'processing')) = (finished_at IS NULL))
);
CREATE INDEX deliveries_waiting ON deliveries (destination, source, lane, config_digest, due_at)
    WHERE status = 'pending' AND due_at IS NOT NULL;
CREATE INDEX deliveries_claimed ON deliveries (claim) WHERE claim IS NOT NULL;
CREATE INDEX deliveries_to_redrive ON deliveries (due_at) WHERE status = 'exhausted' AND due_at IS NOT NULL;
CREATE INDEX deliveries_failed ON deliveries (status, destination, source, cause, finished_at)
    WHERE status IN ('rejected', 'exhausted');

-- An event's timeline: finished attempts, and actions such as a replay. An attempt without a row here was interrupted.
CREATE TABLE attempts (
    event_id uuid NOT NULL REFERENCES events ON DELETE CASCADE,
    -- NULL for an extraction, and for an action on the whole event.
    destination text,
    part text NOT NULL DEFAULT '',
    -- NULL for an action, and for a request that did not count as an attempt.
    number integer,
    finished_at timestamptz NOT NULL DEFAULT now(),
    outcome text NOT NULL,
    cause text,
    -- It may quote the lead.
    reason text,
    -- What a successful delivery did, such as 'updated phone, company'. It contains no values.
    summary text,
    run_id uuid,
    -- The `Actor` of a user's action. NULL in rows from earlier releases.
    actor text,
    interface text
);
CREATE INDEX attempts_by_event ON attempts (event_id);

-- The row type in which a worker passes the results of attempts to a statement.
CREATE TYPE attempt_result AS (
    event_id uuid, outcome text, cause text, reason text, summary text,
    -- Whether to add a row to `attempts`.
    is_news boolean,
    record_id text, record_url text, owner text, status text,
    -- Whether it counts as an attempt.
    is_spent boolean,
    failures smallint, wait_seconds float8, can_redrive boolean
);

-- The circuit breaker of each destination.
CREATE TABLE destinations (
    name text PRIMARY KEY,
    -- NULL unless it is paused.
    paused_by text CHECK (paused_by IN ('operator', 'rate-limited', 'credentials', 'failures')),
    paused_at timestamptz,
    cause text,
    reason text,
    -- When one delivery may be sent to test for recovery. NULL for an operator's pause.
    probe_at timestamptz,
    -- The timeout of the probe that is in progress.
    probing_until timestamptz,
    probes integer NOT NULL DEFAULT 0,
    -- The number of consecutive failed requests.
    streak integer NOT NULL DEFAULT 0,
    rejections_in_a_row integer NOT NULL DEFAULT 0,
    last_success_at timestamptz,
    -- Why it is unhealthy. A successful delivery clears it, and a resume does not.
    failing_cause text,
    -- Set once the config has the same settings under another name.
    renamed_to text,
    -- The user who paused it. NULL for an automatic pause, and for one from an earlier release.
    pause_actor text,
    CONSTRAINT paused_has_a_time CHECK ((paused_by IS NULL) = (paused_at IS NULL))
);

-- Sources and destinations that have exhausted rows awaiting their recovery. See queue/outages.py.
CREATE TABLE outages (
    -- 'events' or 'deliveries'.
    queue_table text NOT NULL,
    -- The source of the extractions, or the destination of the deliveries.
    name text NOT NULL,
    part text NOT NULL,
    -- When a row was last exhausted.
    failed_at timestamptz NOT NULL DEFAULT now(),
    -- The first success that has not been handled yet.
    recovered_at timestamptz,
    -- When a row past its redrive period was last sent to test for recovery.
    probed_at timestamptz NOT NULL DEFAULT now(),
    PRIMARY KEY (queue_table, name, part)
);
-- The predicates equal `build_awaits_recovery_condition` in queue/outages.py.
CREATE INDEX events_awaiting_recovery ON events (source, finished_at)
    WHERE read_status = 'exhausted' AND redrive_until IS NOT NULL
        AND recovery_redrives < 3 AND (recovery_redrives = 0 OR due_at IS NULL);
CREATE INDEX deliveries_awaiting_recovery ON deliveries (destination, part, finished_at)
    WHERE status = 'exhausted' AND redrive_until IS NOT NULL
        AND recovery_redrives < 3 AND (recovery_redrives = 0 OR due_at IS NULL);

-- Worker heartbeats.
CREATE TABLE workers (
    id uuid PRIMARY KEY,
    seen_at timestamptz NOT NULL,
    -- Set while Prefect is unavailable to this worker.
    prefect_away_since timestamptz
);

-- Recomputes the aggregate columns of `events`. Call it after each change to an extraction or a delivery.
-- An event is unfinished while its extraction or any delivery is, and then has the worst status of its deliveries.
-- A discarded or erased delivery is worse than a delivered one. `last_error` names each discarded one and follow-up.
-- This is a function so that the UPDATE takes its snapshot after the locks: several runs can finish one event at once.
CREATE FUNCTION sum_up_events(ids uuid[]) RETURNS void LANGUAGE plpgsql
SET plan_cache_mode = force_custom_plan AS $$
BEGIN
    PERFORM FROM events WHERE id = ANY(ids) ORDER BY id FOR NO KEY UPDATE;
    UPDATE events SET status = sums.status, attempts = sums.attempts, cause = sums.cause,
        last_error = sums.last_error, first_delivered_at = sums.first_delivered_at,
        finished_at = CASE WHEN sums.status IN ('pending', 'processing') THEN NULL
                           WHEN sums.status = events.status THEN finished_at ELSE now() END,
        -- A conflicting copy has no flow run until it is released.
        revision = revision + (sums.status NOT IN ('pending', 'processing')
                               AND (conflicts_with IS NULL OR released))::int
    FROM (
        SELECT id, read_attempts + coalesce(sent.attempts, 0) AS attempts,
            CASE WHEN read_status NOT IN ('read', 'ignored') THEN read_status
                 WHEN sent.is_processing THEN 'processing'
                 WHEN sent.is_pending THEN 'pending'
                 ELSE coalesce(worst.status, 'ignored') END AS status,
            CASE read_status WHEN 'read' THEN worst.cause ELSE event.cause END AS cause,
            CASE read_status
                WHEN 'read' THEN nullif(concat_ws(' ', 'Discarded: ' || sent.discarded || '.', worst.last_error), '')
                ELSE event.last_error END AS last_error,
            coalesce(event.first_delivered_at, sent.first_at) AS first_delivered_at
        FROM events AS event,
        LATERAL (SELECT bool_or(status = 'processing') AS is_processing,
                        bool_or(status = 'pending') AS is_pending,
                        max(attempts) FILTER (WHERE part = '') AS attempts,
                        min(first_delivered_at) AS first_at,
                        string_agg(rtrim(destination || ' ' || part), ', ')
                            FILTER (WHERE status = 'ignored' AND cause = 'discarded') AS discarded
                 FROM deliveries WHERE event_id = event.id) AS sent
        LEFT JOIN LATERAL (
            SELECT status, cause, last_error FROM deliveries WHERE event_id = event.id AND part = ''
            ORDER BY array_position(
                    '{rejected,exhausted,processing,pending,discarded,erased,delivered}',
                    CASE WHEN status = 'ignored' AND cause IN ('discarded', 'erased') THEN cause ELSE status END),
                cause IS NULL, destination
            LIMIT 1) AS worst ON true
        WHERE id = ANY(ids)
    ) AS sums
    WHERE events.id = sums.id AND events.id = ANY(ids)
        AND (events.status, events.attempts, events.cause, events.last_error,
             events.first_delivered_at)
            IS DISTINCT FROM
            (sums.status, sums.attempts, sums.cause, sums.last_error, sums.first_delivered_at);
END $$;


-- People (leadgate/people) --------------------------------------------------------------------------------------------

-- The purge does not delete people.
CREATE TABLE people (
    id uuid PRIMARY KEY,
    -- NULL for a person who is known only by phone.
    email text CONSTRAINT one_person_per_email UNIQUE,
    -- A short hash of each word of the name, to distinguish people who share a phone. The name itself is purged.
    name_hashes text[] NOT NULL DEFAULT '{}',
    -- False for a person who is known only from events of another kind than 'lead'.
    has_leads boolean NOT NULL DEFAULT true,
    created_at timestamptz NOT NULL DEFAULT now()
);
CREATE INDEX people_by_time ON people (created_at, id);

-- Phones in E.164. Several people can share one.
CREATE TABLE phones (
    phone text NOT NULL,
    person_id uuid NOT NULL REFERENCES people ON DELETE CASCADE,
    -- True for the person's current phone. A replaced phone, or one that a public form added to a known email, is kept
    -- for `trace`, search and erasure, and matches no lead.
    is_identifying boolean NOT NULL DEFAULT true,
    -- The submission time of the newest lead with the identifying phone. If it is NULL, a lead of any age replaces it.
    submitted_at timestamptz,
    PRIMARY KEY (phone, person_id)
);
CREATE INDEX phones_identifying ON phones (phone) WHERE is_identifying;
CREATE INDEX phones_by_person ON phones (person_id);

-- The other emails on a person's CRM record. `trace` and `erase` treat them as the person's.
CREATE TABLE aliases (
    email text NOT NULL,
    person_id uuid NOT NULL REFERENCES people ON DELETE CASCADE,
    PRIMARY KEY (email, person_id)
);
CREATE INDEX aliases_by_person ON aliases (person_id);

-- Each person's current consent to marketing. The purge does not delete it.
CREATE TABLE consents (
    person_id uuid PRIMARY KEY REFERENCES people ON DELETE CASCADE,
    is_granted boolean NOT NULL,
    -- The submission time, source and wording of the event that decided it.
    decided_at timestamptz NOT NULL,
    source text NOT NULL,
    wording text,
    -- The time of the latest withdrawal, which a later grant does not clear. An earlier lead has no consent.
    withdrawn_at timestamptz,
    -- The time of the latest grant from a source that may overwrite. Only such a grant lifts a withdrawal.
    trusted_grant_at timestamptz
);

-- The people who share a consent: `person`, the one with `address`, and those whom `aliases` links to either.
-- Either argument may be NULL.
CREATE FUNCTION list_linked_people(person uuid, address text) RETURNS TABLE (id uuid) LANGUAGE sql STABLE AS $$
    SELECT DISTINCT linked_id FROM (
        SELECT person AS seed_id
        UNION ALL SELECT id FROM people WHERE email = address
        UNION ALL SELECT person_id FROM aliases
        WHERE email = coalesce(address, (SELECT email FROM people WHERE id = person))
    ) AS seed, LATERAL (
        SELECT seed_id AS linked_id
        UNION ALL SELECT (SELECT id FROM people WHERE email = aliases.email) FROM aliases WHERE person_id = seed_id
    ) AS linked WHERE linked_id IS NOT NULL
$$;

-- Always one row: the latest times among `list_linked_people`. See domain/consent.py.
CREATE FUNCTION find_consent_times(person uuid, address text)
RETURNS TABLE (withdrawn_at timestamptz, trusted_grant_at timestamptz) LANGUAGE sql STABLE AS $$
    SELECT max(withdrawn_at), max(trusted_grant_at) FROM consents
    WHERE person_id = ANY(ARRAY(SELECT id FROM list_linked_people(person, address)))
$$;

-- The bookings of Calendly and Cal.com. A rescheduled meeting has one row for each of its times.
-- A person's rows for one source are deleted a year after the last of them started or changed.
CREATE TABLE bookings (
    person_id uuid NOT NULL REFERENCES people ON DELETE CASCADE,
    source text NOT NULL,
    -- Calendly's invitee URI, or Cal.com's uid, which the attendees of a seated event share.
    vendor_id text NOT NULL,
    -- The `vendor_id` that it was rescheduled from. That row may not have arrived yet.
    replaces_id text,
    starts_at timestamptz,
    -- The answers that describe the meeting, by label.
    answers jsonb NOT NULL,
    -- The first event that announced it, which may be purged, and its time. NULL if only the cancellation has arrived.
    event_id uuid,
    booked_at timestamptz,
    canceled_at timestamptz,
    -- The time of its latest event.
    changed_at timestamptz NOT NULL,
    PRIMARY KEY (person_id, source, vendor_id)
);


-- Destinations (blocks/) ----------------------------------------------------------------------------------------------

-- The people in the `local` destination. The purge does not delete them.
CREATE TABLE contacts (
    id bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    person_id uuid NOT NULL CONSTRAINT one_contact_per_person UNIQUE REFERENCES people ON DELETE CASCADE,
    source text,
    -- The fields of `Lead`.
    email text CHECK (email <> ''),
    first_name text, last_name text, phone text, company text, job_title text,
    country text, state text, city text, website text, message text,
    consent boolean, consent_text text, page_url text,
    utm_source text, utm_medium text, utm_campaign text, utm_term text, utm_content text,
    gclid text, fbclid text, msclkid text, li_fat_id text, ttclid text,
    submitted_at timestamptz,
    answers jsonb NOT NULL,
    -- For each field, the version of the event that last set it. An older event does not overwrite it.
    field_versions jsonb NOT NULL,
    -- For optimistic locking.
    revision integer NOT NULL DEFAULT 1,
    created_at timestamptz NOT NULL DEFAULT now(),
    updated_at timestamptz NOT NULL DEFAULT now()
);
CREATE INDEX contacts_by_email ON contacts (email);
CREATE INDEX contacts_by_time ON contacts (created_at, id);

-- The events without a person in the `local` destination. The purge does not delete them.
CREATE TABLE records (
    event_id uuid PRIMARY KEY,
    source text NOT NULL,
    key text NOT NULL,
    received_at timestamptz NOT NULL,
    -- The JSON as it was sent. jsonb would reject some documents and reformat the others.
    data text NOT NULL,
    -- Lets erasure find the row after its event is purged.
    email text,
    created_at timestamptz NOT NULL DEFAULT now()
);
CREATE INDEX records_by_time ON records (created_at, event_id);
CREATE INDEX records_by_email ON records (email) WHERE email IS NOT NULL;

-- A person's record in one CRM account. The purge does not delete it.
CREATE TABLE crm_links (
    person_id uuid NOT NULL REFERENCES people ON DELETE CASCADE,
    -- The CRM's account id, such as 'hubspot 42'. If that is unknown: 'key HASH' for an API key that may not read it,
    -- or 'destination NAME' for a row from 0.1.0. The person's next delivery moves such a row to the real account.
    account text NOT NULL,
    -- The destination that last wrote to the record.
    destination text NOT NULL,
    -- NULL until the CRM has returned an id.
    record_id text,
    record_url text,
    -- For each property, the version of the event that last set it.
    field_versions jsonb NOT NULL,
    -- A write that got no response: 'create', 'create by phone', or the version of an update's newest event.
    -- The CRM may still apply it until `unconfirmed_until`.
    unconfirmed_write text,
    unconfirmed_until timestamptz,
    -- For each event of an unconfirmed write, the values that it replaces, or null for a create. The retry needs them
    -- for its note.
    replaced jsonb,
    -- The owner chosen for a new or unowned record, and the round robin that reserves a turn until the write succeeds.
    owner text,
    round_robin text,
    -- Why `owner` was chosen. Kept until the write is confirmed, so that the trace has it after a lost response.
    owner_reason text,
    -- For optimistic locking.
    revision integer NOT NULL,
    PRIMARY KEY (person_id, account),
    CONSTRAINT unconfirmed_has_an_end CHECK ((unconfirmed_write IS NULL) = (unconfirmed_until IS NULL))
);
CREATE INDEX crm_links_by_record ON crm_links (record_id);

-- CRM records that belong to a contact and must be created only once, such as notes, companies, deals and tasks.
CREATE TABLE crm_related (
    account text NOT NULL,
    -- A hash of the record's identity, such as a note's event or a company's domain.
    key bytea NOT NULL,
    -- Set if the record belongs to one event, so that the row is purged with it.
    event_id uuid REFERENCES events ON DELETE CASCADE,
    record_id text,
    -- The CRM may still apply an unconfirmed create until this time.
    unconfirmed_until timestamptz NOT NULL,
    -- For optimistic locking.
    revision integer NOT NULL,
    PRIMARY KEY (account, key)
);
CREATE INDEX crm_related_by_event ON crm_related (event_id) WHERE event_id IS NOT NULL;

-- The state of each round robin of owners.
CREATE TABLE owner_turns (
    account text NOT NULL,
    -- The owners' emails, in order, repeated for each unit of weight.
    round_robin text NOT NULL,
    -- Each owner's count of used and skipped turns.
    turns jsonb NOT NULL,
    PRIMARY KEY (account, round_robin)
);

-- Leads that a Slack summary has announced, which therefore get no message of their own.
CREATE TABLE summarized (
    event_id uuid NOT NULL REFERENCES events ON DELETE CASCADE,
    destination text NOT NULL,
    -- A delivery that was queued later is a replay, and is announced again.
    summarized_at timestamptz NOT NULL DEFAULT now(),
    PRIMARY KEY (event_id, destination)
);

-- Emails whose DATA command may have been sent. A row is inserted before that command, and is deleted only if the
-- server certainly did not accept the message, so that no retry or replay sends it again.
CREATE TABLE email_sends (
    event_id uuid NOT NULL REFERENCES events ON DELETE CASCADE,
    -- The left part of the Message-ID. It derives from the delivery's idempotency key and its destination.
    message_key uuid NOT NULL,
    -- True once the server has accepted the message.
    is_confirmed boolean NOT NULL DEFAULT false,
    -- For an erasure to list. NULL in rows that predate these columns.
    destination text,
    message_id text,
    PRIMARY KEY (event_id, message_key)
);

-- The daily limit on emails to an address that a lead supplied. The purge deletes expired rows. An erasure deletes
-- none, or it would lift the limit.
CREATE TABLE email_reservations (
    -- See `hash_mailbox` in blocks/email/store.py.
    mailbox_hash bytea PRIMARY KEY,
    -- The only message that may be sent to the mailbox until `expires_at`.
    message_key uuid NOT NULL,
    expires_at timestamptz NOT NULL
);

-- The events for which an append to a Google Sheets destination was begun, and which may therefore have a row.
CREATE TABLE sheet_appends (
    event_id uuid NOT NULL REFERENCES payloads ON DELETE CASCADE,
    destination text NOT NULL,
    -- Until then Google may still apply the request, so a missing row is not appended again.
    unconfirmed_until timestamptz NOT NULL,
    -- A CRC-32 of the heading and value of each cell that Leadgate has written, to detect a user's edits.
    cell_checksums bigint[] NOT NULL DEFAULT '{}',
    PRIMARY KEY (event_id, destination)
);


-- Search (leadgate/search) --------------------------------------------------------------------------------------------

-- An event's search text, and how reports count it. It is deleted with the payload.
CREATE TABLE summaries (
    event_id uuid PRIMARY KEY REFERENCES payloads ON DELETE CASCADE,
    -- See search/search_text.py.
    search_text text COLLATE "C" NOT NULL,
    -- The event's period in `lead_counts`. NULL if it has no person, and so is not counted.
    counted_at timestamptz,
    is_new_person boolean NOT NULL DEFAULT false,
    -- True once the lead is counted for an owner.
    has_owner boolean NOT NULL DEFAULT false,
    -- The owner in `lead_counts`. NULL if `has_owner` was set before this column existed.
    counted_owner text
);

-- People who have at least one purged event.
CREATE TABLE purged_people (
    person_id uuid PRIMARY KEY REFERENCES people ON DELETE CASCADE,
    -- The sources of the purged events.
    sources text[] NOT NULL,
    -- The destinations that the purged events were sent to.
    destinations text[] NOT NULL DEFAULT '{}',
    -- True if events were purged before `destinations` was recorded. Erasure then infers destinations from `sources`.
    has_unknown_destinations boolean NOT NULL DEFAULT false,
    -- The newest purged event. Answers that the person sent before it are no longer a repeat.
    last_event_id uuid,
    search_text text COLLATE "C" NOT NULL
);

-- Events that may have no lead, and need search text from their body. See search/indexing.py.
CREATE TABLE search_index_queue (
    event_id uuid NOT NULL,
    -- The event's `read_status` when it was queued.
    read_status text NOT NULL
);
CREATE FUNCTION enqueue_for_search_index() RETURNS trigger LANGUAGE plpgsql AS $$
BEGIN
    INSERT INTO search_index_queue VALUES (NEW.id, NEW.read_status);
    RETURN NULL;
END $$;
CREATE TRIGGER conflicted AFTER INSERT ON events FOR EACH ROW
    WHEN (NEW.conflicts_with IS NOT NULL) EXECUTE FUNCTION enqueue_for_search_index();
CREATE TRIGGER extracted_without_person AFTER UPDATE OF read_status ON events FOR EACH ROW
    WHEN (NEW.person_id IS NULL AND NEW.read_status NOT IN ('pending', 'processing')
          AND (NEW.read_status <> 'read' OR NEW.email IS NOT NULL))
    EXECUTE FUNCTION enqueue_for_search_index();

-- A server that lacks or forbids pg_trgm has none of these indexes. Search then scans every row.
CREATE EXTENSION pg_trgm;
CREATE INDEX summaries_by_text ON summaries USING gin (search_text gin_trgm_ops);
CREATE INDEX purged_people_by_text ON purged_people USING gin (search_text gin_trgm_ops);
-- Ignored events can be a large share of all events, so a filter by error needs an index for them.
CREATE INDEX events_ignored_by_error ON events USING gin (lower(cause) gin_trgm_ops, lower(last_error) gin_trgm_ops)
    WHERE status = 'ignored';


-- Erasure (leadgate/privacy) ------------------------------------------------------------------------------------------

-- Digests of purged events, by which a sender's exact copy is still a repeat.
CREATE TABLE purged_event_digests (
    source text NOT NULL,
    -- sha256(events.key || events.fingerprint). Testing a guess against it takes the key and every answer.
    digest bytea NOT NULL,
    -- A year after the purge, or `events.key_expires_at` if that was set.
    expires_at timestamptz NOT NULL,
    -- Erasing the person deletes the row.
    person_id uuid REFERENCES people ON DELETE CASCADE,
    -- The purged event's values, for the response to a repeat.
    event_id uuid NOT NULL,
    status text NOT NULL,
    attempts integer NOT NULL,
    PRIMARY KEY (source, digest)
);
CREATE INDEX purged_event_digests_by_expiry ON purged_event_digests (expires_at);
CREATE INDEX purged_event_digests_by_person ON purged_event_digests (person_id) WHERE person_id IS NOT NULL;

-- Tombstones. They keep pulls, imports and late webhooks from restoring an erased person's earlier submissions.
CREATE TABLE erasures (
    -- The SHA-256 of an email or an E.164 phone.
    hash bytea PRIMARY KEY,
    erased_at timestamptz NOT NULL,
    -- False for the phone of a person who had an email, because a colleague with another email may share it.
    identifies_alone boolean NOT NULL,
    -- For a phone, the name of each erased person who had it, and the time of their erasure. A key is the
    -- space-separated hashes of the name's words, salted with the phone, or '' if the name is unknown.
    names jsonb NOT NULL DEFAULT '{}',
    -- For an email, the time of the latest opt-out since the erasure. The opt-out itself is erased.
    withdrawn_at timestamptz
);
-- Finds whether anybody was erased since an event was received.
CREATE INDEX erasures_by_time ON erasures (erased_at);

-- The ids of erased events and people. The purge does not delete them, so a restore can erase them from any backup.
CREATE TABLE erasure_log (
    id uuid PRIMARY KEY,
    erased_at timestamptz NOT NULL DEFAULT now(),
    -- True for an event that only mentioned the erased person. Its sender is kept.
    is_mention boolean NOT NULL DEFAULT false
);

CREATE FUNCTION log_erasure() RETURNS trigger LANGUAGE plpgsql AS $$
BEGIN
    INSERT INTO erasure_log VALUES (OLD.id) ON CONFLICT DO NOTHING;
    RETURN NULL;
END $$;
CREATE TRIGGER erased AFTER UPDATE OF erased_at ON events FOR EACH ROW
    WHEN (NEW.erased_at IS NOT NULL) EXECUTE FUNCTION log_erasure();
CREATE TRIGGER erased AFTER DELETE ON people FOR EACH ROW EXECUTE FUNCTION log_erasure();

-- Erased events of sources that pull. A pull matches them by person if the sender's ids may differ.
CREATE TABLE erased_events (
    event_id uuid PRIMARY KEY REFERENCES events ON DELETE CASCADE,
    -- The event's `match_hash`, or else as in `erasures`.
    hash bytea NOT NULL
);
CREATE INDEX erased_events_by_hash ON erased_events (hash);

-- Erased people's records at destinations, until an operator marks them as deleted. It contains no personal data.
CREATE TABLE records_to_delete (
    id bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    erased_at timestamptz NOT NULL DEFAULT now(),
    destination text NOT NULL,
    record_id text,
    record_url text,
    -- False if the write is unconfirmed, so that the record may not exist.
    is_certain boolean NOT NULL,
    -- True if the record is kept, and only the values from the erased events must be removed.
    person_stays boolean NOT NULL
);


-- Repairs (leadgate/repair) -------------------------------------------------------------------------------------------

-- The rows behind each bulk button that the console has shown. Unlogged, because reloading the page restores one.
CREATE UNLOGGED TABLE selections (
    -- A hash of the content, so that reloading an unchanged page adds no row.
    id uuid PRIMARY KEY,
    shown_at timestamptz NOT NULL DEFAULT now(),
    event_ids uuid[] NOT NULL,
    -- The key of a failure group. All are NULL for a list of events, and `destination` for a group of extractions.
    status text,
    destination text,
    part text,
    cause text
);

CREATE FUNCTION save_sent_lead() RETURNS trigger LANGUAGE plpgsql AS $$
BEGIN
    UPDATE deliveries SET sent_lead = OLD.lead
    WHERE event_id = OLD.event_id AND part = '' AND first_delivered_at IS NOT NULL AND sent_lead IS NULL;
    RETURN NULL;
END $$;
CREATE TRIGGER lead_changed AFTER UPDATE OF lead ON payloads FOR EACH ROW
    WHEN (OLD.lead IS NOT NULL AND OLD.lead::text <> NEW.lead::text) EXECUTE FUNCTION save_sent_lead();

-- What a lead has supplied to a person's record in a CRM or in `local`, so that a replay can retract it.
CREATE TABLE supplied_values (
    event_id uuid NOT NULL REFERENCES payloads ON DELETE CASCADE,
    destination text NOT NULL,
    -- There is no foreign key: its lock could deadlock with an erasure.
    person_id uuid NOT NULL,
    -- A list of `SuppliedValue` arrays. See blocks/crm/retraction.py.
    entries jsonb NOT NULL,
    PRIMARY KEY (event_id, destination, person_id)
);
CREATE INDEX supplied_values_by_person ON supplied_values (person_id);

-- Deletes an erased event's `sent_lead`, and the replaced values in its person's other events, which may be its own.
CREATE FUNCTION erase_sent_values() RETURNS trigger LANGUAGE plpgsql AS $$
BEGIN
    UPDATE supplied_values SET entries = (
        SELECT coalesce(jsonb_agg(jsonb_set(entry, '{3}', 'null')), '[]') FROM jsonb_array_elements(entries) AS entry)
    WHERE person_id = OLD.person_id;
    UPDATE deliveries SET sent_lead = NULL, sent_person_id = NULL
    WHERE event_id = OLD.id AND (sent_lead IS NOT NULL OR sent_person_id IS NOT NULL);
    RETURN NULL;
END $$;
CREATE TRIGGER sent_values_erased AFTER UPDATE OF erased_at ON events FOR EACH ROW
    WHEN (NEW.erased_at IS NOT NULL) EXECUTE FUNCTION erase_sent_values();

-- The first answer of a lead without an email that looks like a mistyped address, such as 'phil@gmail'.
CREATE FUNCTION find_mistyped_email(lead json) RETURNS text LANGUAGE sql IMMUTABLE AS $$
    SELECT value FROM json_each_text(lead -> 'answers')
    WHERE lead ->> 'email' IS NULL AND length(value) <= 254
        AND (value ~ '^[^\s@/"]+@[^\s/"]*$'
             OR key ~* 'mail|correo|courriel' AND value ~ '^[^"/]*(@|[[:alpha:]][.,][[:alpha:]]{2})[^"/]*$')
        AND value !~ '[^\s@.]@([[:alnum:]-]+\.)+[[:alpha:]]{2,}>?$'
    LIMIT 1
$$;
CREATE INDEX events_without_email ON events (received_at) WHERE email IS NULL AND person_id IS NOT NULL;


-- Users (leadgate/users) ----------------------------------------------------------------------------------------------

-- Console accounts. The built-in `admin` has no row.
CREATE TABLE users (
    -- In lower case.
    email text PRIMARY KEY,
    role text NOT NULL CHECK (role IN ('viewer', 'operator', 'admin')),
    -- Argon2id. NULL for a user who can only use single sign-on.
    password_hash text,
    password_changed_at timestamptz NOT NULL DEFAULT now(),
    last_signed_in_at timestamptz,
    -- The account at the identity provider that first signed in as this user.
    oidc_issuer text,
    oidc_subject text
);

CREATE TABLE sessions (
    -- The token itself is only in the browser's cookie.
    token_digest bytea PRIMARY KEY,
    -- NULL for the built-in `admin`.
    email text REFERENCES users ON DELETE CASCADE,
    created_at timestamptz NOT NULL DEFAULT now(),
    last_used_at timestamptz NOT NULL DEFAULT now()
);

-- Audit log (leadgate/audit) ------------------------------------------------------------------------------------------

-- One row for each action of a user. It contains no lead's personal data, so erasure does not change it.
CREATE TABLE audit_log (
    -- A UUIDv7: it orders the entries, and stays unique when a restore merges two logs.
    id uuid PRIMARY KEY,
    created_at timestamptz NOT NULL DEFAULT now(),
    -- The two parts of an `Actor`. There is no foreign key, so an entry outlasts its user.
    actor text NOT NULL,
    interface text NOT NULL,
    action text NOT NULL,
    detail text NOT NULL,
    -- Each committed batch adds to it.
    count bigint NOT NULL,
    -- Set if exactly one event was affected. It may have been purged.
    event_id uuid
);
CREATE INDEX audit_log_by_actor ON audit_log (actor, id);
CREATE INDEX audit_log_by_action ON audit_log (action, id);
CREATE INDEX audit_log_by_actor_and_action ON audit_log (actor, action, id);


-- Alerts (leadgate/monitoring) ----------------------------------------------------------------------------------------

-- The incidents that have been announced and have not ended.
CREATE TABLE incidents (
    key text PRIMARY KEY,
    announced_at timestamptz NOT NULL DEFAULT now()
);


-- Counters (leadgate/database/counters.py) ----------------------------------------------------------------------------
--
-- Writers append deltas, and readers sum by key. `fold_counter` merges the deltas into one row for each key, which has
-- `is_folded` set. The purge does not change these totals.

-- Events by the hour of their receipt.
CREATE TABLE totals (
    -- After 35 days, the start of the month.
    hour timestamptz NOT NULL,
    source text NOT NULL,
    -- A status, 'repeat', or 'first_delivery', which is a histogram of delivery latency.
    name text NOT NULL,
    -- For 'first_delivery', the bucket's upper bound in seconds.
    within float8 NOT NULL DEFAULT 0,
    count bigint NOT NULL,
    -- For 'first_delivery', the sum of the latencies.
    seconds float8 NOT NULL DEFAULT 0,
    is_folded boolean NOT NULL DEFAULT false
);
CREATE UNIQUE INDEX totals_folded ON totals (hour, source, name, within) WHERE is_folded;
CREATE INDEX totals_unfolded ON totals (is_folded) WHERE NOT is_folded;

-- Also wakes the workers.
CREATE FUNCTION events_inserted() RETURNS trigger LANGUAGE plpgsql AS $$
BEGIN
    INSERT INTO totals (hour, source, name, count)
    SELECT date_trunc('hour', received_at, 'UTC'), source, status, count(*)
    FROM inserted GROUP BY 1, 2, 3;
    IF FOUND THEN
        NOTIFY events_waiting;
    END IF;
    RETURN NULL;
END $$;
CREATE TRIGGER inserted AFTER INSERT ON events REFERENCING NEW TABLE AS inserted
    FOR EACH STATEMENT EXECUTE FUNCTION events_inserted();

CREATE FUNCTION events_updated() RETURNS trigger LANGUAGE plpgsql AS $$
DECLARE
    bounds CONSTANT float8[] := '{0.1,0.25,0.5,1,2.5,5,10,30,60,300,3600,86400,Infinity}';
BEGIN
    INSERT INTO totals (hour, source, name, within, count, seconds)
    SELECT date_trunc('hour', received_at, 'UTC'), source, name, within, sum(sign), sum(sign * seconds)
    FROM (
        SELECT received_at, source, status, first_delivered_at, 1 AS sign FROM new_rows
        UNION ALL
        SELECT received_at, source, status, first_delivered_at, -1 FROM old_rows
    ) AS changed,
    LATERAL (SELECT date_part('epoch', first_delivered_at - received_at) AS latency) AS timed,
    LATERAL (
        VALUES (status, 0::float8, 0::float8),
               ('first_delivery', bounds[width_bucket(latency, bounds) + 1], latency)
    ) AS counted (name, within, seconds)
    WHERE seconds IS NOT NULL
    GROUP BY 1, 2, 3, 4 HAVING sum(sign) <> 0;
    RETURN NULL;
END $$;
CREATE TRIGGER updated AFTER UPDATE ON events REFERENCING OLD TABLE AS old_rows NEW TABLE AS new_rows
    FOR EACH STATEMENT EXECUTE FUNCTION events_updated();

CREATE FUNCTION repeats_inserted() RETURNS trigger LANGUAGE plpgsql AS $$
BEGIN
    INSERT INTO totals (hour, source, name, count)
    SELECT date_trunc('hour', received_at, 'UTC'), source, 'repeat', count(*)
    FROM inserted GROUP BY 1, 2;
    RETURN NULL;
END $$;
CREATE TRIGGER inserted AFTER INSERT ON repeats REFERENCING NEW TABLE AS inserted
    FOR EACH STATEMENT EXECUTE FUNCTION repeats_inserted();

-- Deliveries by status.
CREATE TABLE delivery_totals (
    destination text NOT NULL,
    part text NOT NULL,
    status text NOT NULL,
    count bigint NOT NULL,
    is_folded boolean NOT NULL DEFAULT false
);
CREATE UNIQUE INDEX delivery_totals_folded ON delivery_totals (destination, part, status) WHERE is_folded;
CREATE INDEX delivery_totals_unfolded ON delivery_totals (is_folded) WHERE NOT is_folded;

CREATE FUNCTION deliveries_changed() RETURNS trigger LANGUAGE plpgsql AS $$
BEGIN
    IF TG_OP = 'INSERT' THEN
        INSERT INTO delivery_totals
        SELECT destination, part, status, count(*) FROM new_rows GROUP BY 1, 2, 3;
    ELSIF TG_OP = 'UPDATE' THEN
        INSERT INTO delivery_totals
        SELECT destination, part, status, sum(sign)
        FROM (SELECT destination, part, status, 1 AS sign FROM new_rows
              UNION ALL SELECT destination, part, status, -1 FROM old_rows) AS changed
        GROUP BY 1, 2, 3 HAVING sum(sign) <> 0;
    ELSE
        -- Only the purge deletes delivered and ignored rows, and it must not change the totals.
        INSERT INTO delivery_totals
        SELECT destination, part, status, -count(*) FROM old_rows
        WHERE status NOT IN ('delivered', 'ignored') GROUP BY 1, 2, 3;
    END IF;
    RETURN NULL;
END $$;
CREATE TRIGGER inserted AFTER INSERT ON deliveries REFERENCING NEW TABLE AS new_rows
    FOR EACH STATEMENT EXECUTE FUNCTION deliveries_changed();
CREATE TRIGGER updated AFTER UPDATE ON deliveries REFERENCING OLD TABLE AS old_rows NEW TABLE AS new_rows
    FOR EACH STATEMENT EXECUTE FUNCTION deliveries_changed();
CREATE TRIGGER deleted AFTER DELETE ON deliveries REFERENCING OLD TABLE AS old_rows
    FOR EACH STATEMENT EXECUTE FUNCTION deliveries_changed();

-- Events that arrived by pull and not by webhook. A pull adds to the count, and a later webhook subtracts from it.
CREATE TABLE recoveries (
    source text NOT NULL,
    count bigint NOT NULL,
    is_folded boolean NOT NULL DEFAULT false
);
CREATE UNIQUE INDEX recoveries_folded ON recoveries (source) WHERE is_folded;
CREATE INDEX recoveries_unfolded ON recoveries (is_folded) WHERE NOT is_folded;

CREATE FUNCTION second_copies_inserted() RETURNS trigger LANGUAGE plpgsql AS $$
BEGIN
    INSERT INTO recoveries
    SELECT source, -count(*) FROM inserted
    WHERE (SELECT origin FROM events WHERE id = event_id) = 'pulled' GROUP BY source;
    RETURN NULL;
END $$;
CREATE TRIGGER inserted AFTER INSERT ON second_copies REFERENCING NEW TABLE AS inserted
    FOR EACH STATEMENT EXECUTE FUNCTION second_copies_inserted();

-- Leads by source, country, UTM value and owner. See reports/counting.py. Erasure does not change these totals.
CREATE TABLE lead_counts (
    field text NOT NULL,
    -- The start of a 15-minute period.
    period timestamptz NOT NULL,
    -- '' stands for all values that are not in `counted_values`.
    value text COLLATE "C" NOT NULL,
    leads integer NOT NULL,
    new_people integer NOT NULL,
    is_folded boolean NOT NULL DEFAULT false
);
CREATE UNIQUE INDEX lead_counts_folded ON lead_counts (field, period, value) WHERE is_folded;
CREATE INDEX lead_counts_unfolded ON lead_counts (is_folded) WHERE NOT is_folded;

-- The values that `lead_counts` counts individually, from `first_day` (UTC) on.
CREATE TABLE counted_values (
    field text NOT NULL,
    value text COLLATE "C" NOT NULL,
    first_day timestamptz NOT NULL,
    PRIMARY KEY (field, value)
);
CREATE INDEX counted_values_by_day ON counted_values (field, first_day);

-- Counts a lead for the first owner that any of its destinations returns.
CREATE FUNCTION owner_named() RETURNS trigger LANGUAGE plpgsql AS $$
BEGIN
    -- Prevents a deadlock between two destinations that finish the same leads in different orders.
    PERFORM pg_advisory_xact_lock(hashtextextended('owners', 0));
    WITH updated AS (
        UPDATE summaries SET has_owner = true, counted_owner = left(NEW.owner, 150)
        WHERE event_id = NEW.event_id AND NOT has_owner AND counted_at IS NOT NULL RETURNING *)
    INSERT INTO lead_counts (field, period, value, leads, new_people)
    SELECT 'owner', counted_at, counted_owner, 1, is_new_person::int FROM updated;
    RETURN NULL;
END $$;
CREATE TRIGGER owner_named AFTER UPDATE OF owner ON deliveries FOR EACH ROW
    WHEN (OLD.owner IS NULL AND NEW.owner IS NOT NULL) EXECUTE FUNCTION owner_named();
