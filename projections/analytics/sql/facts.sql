-- The segment's runs and signals, which need the candidates' signatures.

CREATE VIEW with_signatures AS
FROM candidates JOIN (FROM already_signed UNION ALL FROM newly_signed) USING (digest);

CREATE TABLE primaries AS
SELECT key, unnest(arg_min({'origin': origin, 'position': position}, (rank, -position))),
    true AS is_primary, min(rank)::DOUBLE AS primary_rank
FROM candidates SEMI JOIN (FROM runs WHERE outcome = 'failed') USING (key)
WHERE rank IS NOT NULL GROUP BY key;

CREATE VIEW segment_runs AS
SELECT key, batches, run_id, agent, version, model, status, outcome, started_at, ended_at,
    imported, fork, forked_from, redrive, in_eval, parent_id,
    has_gap, events, steps, tool_calls, tool_errors, asked_person, lean,
    outcome = 'completed' AND stood_in AS degraded,
    outcome = 'completed' AND NOT stood_in AND met_error AS recovered,
    input_tokens, output_tokens,
    CASE WHEN unpriced THEN NULL WHEN imported THEN known_cost ELSE coalesce(known_cost, 0) END
        AS cost,
    CASE WHEN NOT child_unpriced THEN coalesce(child_cost, 0) END AS child_cost,
    task, error_kind, error_message,
    worked,  -- the tools that succeeded at least once
    signature AS silent_signature,  -- where it would go if it failed with no error
    draw, is_counted, tenant, metadata, called,
    -- For the comparison of writes.
    task_id, task_key, expected, expected IS NOT NULL AS has_expected, writes, writes_hash,
    effects_guessed IS TRUE AND imported AS effects_guessed, primary_rank, end_position,
    failed_check IS TRUE AS failed_check, verdict_reason,
    -- A source that records no outcomes still shows which runs crashed.
    imported AND ending = 'failed' AND error_kind IS NOT NULL AND passed IS NULL AS crashed,
    was_judged IS TRUE AS was_judged, judge_passed, judge_step, person_step,
    CASE WHEN ending = 'unknown' THEN passed END AS graded_later
FROM runs
LEFT JOIN (SELECT key, primary_rank FROM primaries) USING (key)
LEFT JOIN (SELECT key, signature FROM with_signatures WHERE origin = 'silent') USING (key);

-- The candidates that the report counts: every failed attempt, check and loop, and each primary.
CREATE VIEW segment_signals AS
SELECT key, run_id, agent, tenant, version, started_at, outcome,
    outcome = 'completed' AND stood_in AS degraded,
    origin, position, time, step, call_id, attempt, tool, layer, kind, c.error_type, c.status,
    message, recovered, digest, signature,
    left(CASE WHEN origin = 'check' THEN reason WHEN is_primary THEN verdict_reason END, 300)
        AS reason,
    coalesce(is_primary, false) AS is_primary, coalesce(is_primary AND guess, false) AS guess,
    draw, always_shown IS TRUE AS always_shown, NULL::TEXT AS twin,
    origin = 'person' AND primary_rank = 0 AND error_kind IS NOT NULL AS raised
FROM with_signatures c
JOIN runs USING (key)
LEFT JOIN primaries USING (key, origin, position)
WHERE always_shown OR primaries.is_primary;

CREATE TABLE segment_signatures AS FROM found ANTI JOIN known USING (id);
