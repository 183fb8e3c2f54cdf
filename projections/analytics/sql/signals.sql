-- The candidates that the report counts: every failed attempt, check and loop, and each primary.

CREATE VIEW segment_signals AS
WITH primaries AS (
    SELECT key, unnest(arg_min({'origin': origin, 'position': position}, (rank, -position))),
        true AS is_primary
    FROM candidates SEMI JOIN (FROM runs WHERE outcome = 'failed') USING (key)
    WHERE rank IS NOT NULL GROUP BY key
)
SELECT key, run_id, agent, version, started_at, outcome,
    outcome = 'completed' AND coalesce(used_fallback, false) AS degraded,
    origin, position, time, step, call_id, attempt, tool, layer, kind, c.error_type, c.status,
    message, recovered, digest, signature,
    coalesce(is_primary, false) AS is_primary, coalesce(is_primary AND guess, false) AS guess,
    md5_number_lower(run_id) AS draw
FROM candidates c
JOIN runs USING (key)
JOIN (FROM already_signed UNION ALL FROM newly_signed) USING (digest)
LEFT JOIN primaries USING (key, origin, position)
WHERE always_shown OR primaries.is_primary;

CREATE TABLE segment_signatures AS FROM found ANTI JOIN known USING (id);
