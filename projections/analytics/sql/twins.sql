-- The failed runs that have something to be compared with, and the successful runs to learn from.

CREATE VIEW judged AS FROM stored.runs WHERE outcome IN ('completed', 'failed') AND is_counted;

-- For each task that has failed, the first run of each of its first few ways to succeed.
CREATE TABLE twins AS
WITH ways AS (
    SELECT task_key, arg_min(key, (started_at, draw)) AS key, min((started_at, draw)) AS first
    FROM judged SEMI JOIN (FROM judged WHERE outcome = 'failed') USING (task_key)
    WHERE outcome = 'completed' GROUP BY task_key, writes_hash
)
SELECT task_key, min_by(key, first, 5) AS twin_keys FROM ways GROUP BY task_key;

CREATE TABLE comparable AS
SELECT key, agent, coalesce(twin_keys, []) AS twin_keys
FROM judged LEFT JOIN twins USING (task_key)
WHERE outcome = 'failed' AND (has_expected OR twin_keys IS NOT NULL);

-- A fixed sample for each agent: runs with expected calls, and runs beside their task's first.
CREATE VIEW lessons AS
WITH successes AS (
    SELECT key, agent, task_key, draw, has_expected FROM judged
    WHERE outcome = 'completed' AND agent IN (SELECT agent FROM comparable)
), firsts AS (
    SELECT task_key, arg_min(key, draw) AS other FROM successes WHERE task_key IS NOT NULL
    GROUP BY task_key HAVING count(*) > 1
)
SELECT agent, unnest(
    min_by({'key': key, 'other': if(has_expected, NULL, other)}, draw, 500), recursive := true
)
FROM successes LEFT JOIN firsts USING (task_key)
WHERE has_expected OR other <> key GROUP BY agent;
