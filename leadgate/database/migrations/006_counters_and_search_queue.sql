-- Gives the four counters one design, and drops the search, report and erasure logic that is now in Python.
-- schema.sql describes the result.

-- In an upgrade from 0.1.0, what 004 added has no statistics yet, and the later backfills need them.
DO $$ BEGIN
    IF EXISTS (TABLE events) THEN ANALYZE events, payloads, deliveries, summaries, people, phones, contacts; END IF;
END $$;

-- Counters ------------------------------------------------------------------------------------------------------------

SELECT fold_lead_counts();
DROP TABLE lead_count_changes;
DROP VIEW totals;
ALTER TABLE tallies RENAME TO totals;

-- The existing rows of these two tables are folded. New rows are not.
ALTER TABLE totals DROP CONSTRAINT tallies_pkey, ADD is_folded boolean NOT NULL DEFAULT true;
ALTER TABLE lead_counts DROP CONSTRAINT lead_counts_pkey, ADD is_folded boolean NOT NULL DEFAULT true;
ALTER TABLE totals ALTER is_folded SET DEFAULT false;
ALTER TABLE lead_counts ALTER is_folded SET DEFAULT false;
ALTER TABLE delivery_totals ADD is_folded boolean NOT NULL DEFAULT false;
ALTER TABLE recoveries ADD is_folded boolean NOT NULL DEFAULT false;

INSERT INTO totals TABLE tally_changes;
DROP TABLE tally_changes;
-- Only 0.1.0 used this counter.
DELETE FROM totals WHERE name = 'erased_delivery';

CREATE UNIQUE INDEX totals_folded ON totals (hour, source, name, within) WHERE is_folded;
CREATE UNIQUE INDEX delivery_totals_folded ON delivery_totals (destination, part, status) WHERE is_folded;
CREATE UNIQUE INDEX recoveries_folded ON recoveries (source) WHERE is_folded;
CREATE UNIQUE INDEX lead_counts_folded ON lead_counts (field, period, value) WHERE is_folded;
CREATE INDEX totals_unfolded ON totals (is_folded) WHERE NOT is_folded;
CREATE INDEX delivery_totals_unfolded ON delivery_totals (is_folded) WHERE NOT is_folded;
CREATE INDEX recoveries_unfolded ON recoveries (is_folded) WHERE NOT is_folded;
CREATE INDEX lead_counts_unfolded ON lead_counts (is_folded) WHERE NOT is_folded;

CREATE OR REPLACE FUNCTION events_inserted() RETURNS trigger LANGUAGE plpgsql AS $$
BEGIN
    INSERT INTO totals (hour, source, name, count)
    SELECT date_trunc('hour', received_at, 'UTC'), source, status, count(*)
    FROM inserted GROUP BY 1, 2, 3;
    IF FOUND THEN
        NOTIFY events_waiting;
    END IF;
    RETURN NULL;
END $$;

CREATE OR REPLACE FUNCTION events_updated() RETURNS trigger LANGUAGE plpgsql AS $$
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

CREATE OR REPLACE FUNCTION repeats_inserted() RETURNS trigger LANGUAGE plpgsql AS $$
BEGIN
    INSERT INTO totals (hour, source, name, count)
    SELECT date_trunc('hour', received_at, 'UTC'), source, 'repeat', count(*)
    FROM inserted GROUP BY 1, 2;
    RETURN NULL;
END $$;

CREATE OR REPLACE FUNCTION owner_named() RETURNS trigger LANGUAGE plpgsql AS $$
BEGIN
    -- Prevents a deadlock between two destinations that finish the same leads in different orders.
    PERFORM pg_advisory_xact_lock(hashtextextended('owners', 0));
    WITH updated AS (
        UPDATE summaries SET has_owner = true
        WHERE event_id = NEW.event_id AND NOT has_owner AND counted_at IS NOT NULL RETURNING *)
    INSERT INTO lead_counts (field, period, value, leads, new_people)
    SELECT 'owner', counted_at, left(NEW.owner, 150), 1, is_new_person::int FROM updated;
    RETURN NULL;
END $$;


-- Search, reports and erasure -----------------------------------------------------------------------------------------

-- CASCADE drops their triggers.
DROP FUNCTION leads_saved, event_gave_no_lead, note_purged_people, event_erased CASCADE;
DROP FUNCTION fold_lead_counts, lasting_search_text, search_text_of, values_in, summary_of, addresses_in, searchable,
    without_elision;

CREATE TABLE search_index_queue (
    event_id uuid NOT NULL,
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

-- One watermark for pulls, which also covers the erasures of 0.1.0.
INSERT INTO facts
SELECT 'deleted up to', to_json(max(value::timestamptz)) #>> '{}' FROM facts
WHERE name IN ('purged up to', 'erased without a hash up to') HAVING count(*) > 0;
DELETE FROM facts WHERE name = 'erased without a hash up to';
