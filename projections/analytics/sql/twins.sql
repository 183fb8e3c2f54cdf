-- The failed runs that have something to be compared with, and the successful runs to learn from.

CREATE TABLE judged AS
WITH all_judged AS (
    SELECT key, agent, task_key, started_at, draw, has_expected, writes_hash,
        outcome = 'failed' AS failed
    FROM stored.runs WHERE outcome IN ('completed', 'failed') AND is_counted
)
FROM all_judged
WHERE has_expected OR task_key IN (SELECT task_key FROM all_judged GROUP BY ALL HAVING count(*) > 1);

-- A task's twins are the first run of each of its first few ways to succeed.
CREATE TABLE comparable AS
WITH ways AS (
    SELECT task_key, arg_min(key, (started_at, draw)) AS key, min((started_at, draw)) AS first
    FROM judged SEMI JOIN (FROM judged WHERE failed) USING (task_key)
    WHERE NOT failed GROUP BY task_key, writes_hash
), twins AS (
    SELECT task_key, min_by(key, first, 5) AS twin_keys FROM ways GROUP BY task_key
)
SELECT key, agent, coalesce(twin_keys, []) AS twin_keys
FROM judged LEFT JOIN twins USING (task_key)
WHERE failed AND (has_expected OR twin_keys IS NOT NULL);

-- A fixed sample for each agent with such a failed run. Each entry is the key of a run with expected
-- calls, or the keys of a run and of its task's first.
CREATE VIEW samples AS
WITH firsts AS (
    SELECT task_key, arg_min(key, draw) AS other FROM judged WHERE NOT failed GROUP BY task_key
), drawn AS (
    SELECT agent, min_by(concat_ws(' ', key, if(has_expected, NULL, other)), draw, 500) AS sample
    FROM judged LEFT JOIN firsts USING (task_key)
    WHERE NOT failed AND (has_expected OR other <> key) GROUP BY agent
)
SELECT agent, coalesce(sample, []) AS sample
FROM (SELECT DISTINCT agent FROM comparable) LEFT JOIN drawn USING (agent);
