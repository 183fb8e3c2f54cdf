-- Failed attempts, and one row for each call.

CREATE VIEW outcomes AS
SELECT *, kind IS NOT NULL AND layer = 'flow'
    AND coalesce(error_type, '') IN ($CUT_OFF, $EXPIRED) AS stopped
FROM parsed WHERE type = 'observation' AND next NOT IN ($WAITS);

-- Only an attempt's first outcome can fail it. Later ones settle it.
-- One with a `rule` can explain a run's failure, but is no tool error: the tool never ran, or the
-- error is already counted in a sub-agent's run.
CREATE TABLE failed_attempts AS
SELECT key, position, time, call_id, attempt, tool, layer, kind, error_type, status, message, next,
    CASE WHEN stopped THEN 'expired' WHEN from_child THEN 'child' END AS rule
FROM outcomes o
WHERE kind IS NOT NULL AND (NOT stopped OR error_type = $EXPIRED)
    AND source NOT IN ($SETTLING_SOURCES)
    AND NOT EXISTS (
        FROM outcomes earlier
        WHERE (earlier.key, earlier.call_id, earlier.attempt) = (o.key, o.call_id, o.attempt)
            AND earlier.position < o.position
    );

-- An imported call has no effect on record. Unless the user has said which tools write, the first
-- verb in its tool's name gives a guess, as in projections/findings/effects.py.
CREATE TABLE tools AS
WITH names AS (
    SELECT tool, regexp_replace(
        lower(regexp_replace(tool, '([a-z])([A-Z])', '\1 \2', 'g')), '[^a-z]+', ' ', 'g'
    ).string_split(' ') AS words
    FROM (SELECT DISTINCT tool FROM parsed WHERE type = 'action')
), verbs AS (
    SELECT string_split($READ_VERBS, ' ') AS reads, string_split($WRITE_VERBS, ' ') AS writes
)
SELECT tool,
    list_has_any(words, string_split($PERSON_WORDS, ' '))
        OR list_has_all(words, ['ask', 'user']) AS reaches_person,
    -- Null if the name has no verb that we know.
    list_contains(writes, list_filter(words, lambda w: w IN reads || writes)[1])
        AS sounds_like_write,
    list_has_any(words, ['wait', 'sleep', 'poll']) AS sounds_like_wait
FROM names, verbs;

CREATE TABLE calls AS
WITH tries AS (
    SELECT key, call_id, max(attempt) FILTER (NOT stopped) AS attempts,
        max(CASE WHEN NOT final THEN NULL WHEN kind IS NULL THEN 1 WHEN stopped THEN 2 ELSE 3 END)
            AS ending,
        bool_or(final AND source IN ($DEGRADED_SOURCES)) AS degraded,
        -- A person's answer for a failed write counts too: stored mode ids depend on it.
        bool_or(final AND (kind IS NULL OR coalesce(happened, false))) AS took_effect,
        arg_max(seconds, position) FILTER (source = 'tool') AS seconds,
        sum(cost)::DECIMAL(18, 9) AS fee,
        max(position) AS last_position
    FROM outcomes GROUP BY ALL
), errors AS (
    SELECT key, call_id, count(*)::INTEGER AS errors FROM failed_attempts
    WHERE rule IS NULL GROUP BY ALL
), said AS (
    SELECT key, arg_max(declared.tools, declared.agent IS NOT NULL) AS write_tools
    FROM imported, declared WHERE coalesce(declared.agent = imported.agent, true) GROUP BY key
), actions AS (
    SELECT * REPLACE (coalesce(
        effect, CASE WHEN tool IN write_tools THEN 'write' WHEN write_tools NOT NULL THEN 'read' END
    ) AS effect)
    FROM parsed LEFT JOIN said USING (key) WHERE type = 'action'
)
SELECT a.key, a.position, a.time, a.call_id, a.step, a.tool, a.effect, a.args, a.child,
    coalesce(['ok', 'stopped', 'error'][ending], 'open') AS status,
    coalesce(attempts, 0) AS attempts, coalesce(errors, 0) AS errors,
    coalesce(degraded, false) AS degraded, tries.seconds, fee, reaches_person, sounds_like_wait,
    coalesce(took_effect, false) AS took_effect, a.defaults,
    took_effect IS TRUE AND coalesce(a.effect <> 'read', sounds_like_write, false) AS wrote,
    a.step > $UNDO_STEP
        AND coalesce(a.effect <> 'read', sounds_like_write IS NOT FALSE AND NOT reaches_person)
        AS may_write,
    last_position, last.output_hash, last.result_shape, last.reply_shape
FROM actions a
JOIN tools USING (tool)
LEFT JOIN tries USING (key, call_id)
LEFT JOIN errors USING (key, call_id)
LEFT JOIN parsed last ON last.key = a.key AND last.position = last_position;
