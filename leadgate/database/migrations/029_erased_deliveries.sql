-- An event is not `delivered` if its erasure stopped one of its deliveries.
CREATE OR REPLACE FUNCTION sum_up_events(ids uuid[]) RETURNS void LANGUAGE plpgsql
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
