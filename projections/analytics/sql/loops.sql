-- The engine stops its own runs' loops. In an imported run, a loop is a call that is made twice
-- more with nothing new in between. Polling differs: its answer changes, or says that it will.
CREATE TABLE loops AS
WITH made AS (
    SELECT key, position, time, step, call_id, tool, last_position, sounds_like_wait, calls.status,
        hash(tool, args) AS request, output_hash
    FROM calls SEMI JOIN imported USING (key)
), repeated AS (
    SELECT key, request FROM made GROUP BY ALL
    HAVING count(*) >= 3 AND min(output_hash) = max(output_hash)
), novelty AS (
    SELECT *, position = min(position) OVER (PARTITION BY key, request, output_hash) AS is_new
    FROM made SEMI JOIN repeated USING (key)
), stretches AS (
    SELECT *, count_if(is_new) OVER (PARTITION BY key ORDER BY position) AS stretch FROM novelty
), repeats AS (
    SELECT * FROM stretches SEMI JOIN repeated USING (key, request)
    WHERE NOT is_new AND status = 'ok' AND NOT sounds_like_wait
    QUALIFY row_number() OVER (PARTITION BY key, request, stretch ORDER BY position) = 2
)
SELECT r.key, r.position, r.time, r.step, r.call_id, r.tool
FROM repeats r JOIN parsed answer ON answer.key = r.key AND answer.position = r.last_position
WHERE NOT regexp_matches(left(coalesce(answer.data ->> 'output', ''), 500), $STILL_PENDING)
QUALIFY row_number() OVER (PARTITION BY r.key ORDER BY r.position) = 1;
