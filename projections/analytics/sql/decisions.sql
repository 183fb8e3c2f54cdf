-- What has been said of each run, and what it waits for.

CREATE TABLE verdicts AS
SELECT key, position, time, coalesce(data ->> 'name', '') AS name,
    (data ->> 'passed') = 'true' AS passed, coalesce(data ->> 'reason', '') AS reason,
    position = max(position) OVER (PARTITION BY key, name) AS stands
FROM parsed WHERE type = 'verdict';

-- A finding's `passed` is false by default, and null when the judge cannot tell.
CREATE TABLE findings AS
SELECT key, position, time, step, call_id, tool, coalesce(data ->> 'source', 'person') AS origin,
    CASE json_type(data, '$.passed') WHEN 'BOOLEAN' THEN true WHEN 'NULL' THEN NULL ELSE false END
        AS passed,
    nullif(trim(data ->> 'cause'), '') AS cause, data ->> 'category' AS category,
    data ->> 'quotation' AS quotation, data ->> '$.mode.signature' AS joins,
    position = max(position) OVER (PARTITION BY key, origin) AS stands
FROM parsed WHERE type = 'finding';

-- What each run still waits for: the waits of its last suspension, less those answered since.
-- This repeats what projections/run/evolve.py does to `RunState.waiting`.
CREATE TABLE waits AS
WITH marks AS (
    SELECT key, position, time, type, call_id, data FROM parsed
    WHERE (topic = 'child' OR type IN ('run.suspended', 'run.claimed', 'approved', 'rejected',
        'resolved', 'message', 'paused', 'resumed', 'cancel_requested'))
        AND key NOT IN (SELECT key FROM parsed WHERE type = 'run.ended')
    UNION ALL
    -- A late result answers only the latest attempt, and not by confirming a failure to be retried.
    SELECT key, late.position, late.time, late.type, call_id, NULL
    FROM (FROM parsed WHERE type = 'late_result') late
    ASOF JOIN (FROM parsed WHERE type IN ('intent', 'observation')) tried
        USING (key, call_id, position)
    WHERE late.attempt = tried.attempt AND NOT tried.final AND (
        late.kind IS NULL OR late.happened OR tried.next IN ('settle', 'ask', 'sleep', 'approve')
    )
), declared AS (
    SELECT key, position, time, unnest(json_transform(
        data -> 'waits', '[{"reason": "TEXT", "call_id": "TEXT", "detail": "TEXT"}]'
    ), recursive := true)
    FROM (
        FROM marks WHERE type = 'run.suspended'
        QUALIFY position = max(position) OVER (PARTITION BY key)
    )
    UNION ALL
    SELECT key, position, time, 'paused', NULL, NULL FROM marks pause
    WHERE type = 'paused' AND 'run.claimed' IS DISTINCT FROM (
        SELECT arg_max(type, position) FROM marks
        WHERE key = pause.key AND type IN ('run.claimed', 'run.suspended')
    )
)
SELECT *, coalesce(contains(call_id, '/'), false) AS passed_up  -- a sub-agent's run has it too
FROM declared wait WHERE NOT EXISTS (
    FROM marks later WHERE later.key = wait.key AND later.position > wait.position AND (
        later.type IN ('run.suspended', 'run.claimed')
        OR later.call_id = wait.call_id
        OR later.type = 'notice' AND later.call_id = split_part(wait.call_id, '/', 1)
        OR later.type = 'resumed' AND wait.call_id IS NULL
        OR later.type = 'cancel_requested' AND wait.reason <> 'in_doubt'
    )
);
