-- Every event of the touched runs as one wide row. A field at its default is not on the wire.

-- The fields and types of a value, without its content. Text that holds JSON counts as that JSON.
CREATE MACRO structure(value) AS
    CASE WHEN strlen(value) <= 20000 THEN try(json_structure(value)) END;
CREATE MACRO shape(value) AS CASE
    WHEN value = '""' THEN '"EMPTY"'
    WHEN starts_with(value, '"{') OR starts_with(value, '"[')
        THEN coalesce(structure(value ->> '$'), '"VARCHAR"')
    WHEN starts_with(value, '"') THEN '"VARCHAR"'
    ELSE structure(value)
END::TEXT;

CREATE MACRO dollars(value) AS try_cast(value AS DECIMAL(18, 9));  -- sums in any order alike

CREATE TABLE parsed AS
WITH events AS (
    SELECT name AS run_id, ("offset" + generate_subscripts(events, 1))::INTEGER AS position,
        getvariable('batch')::INTEGER AS batch, unnest(events) AS data
    FROM commits WHERE space = 'run'
    UNION ALL FROM recalled
), fields AS (
    SELECT *, json_transform(data, '{
        "type": "TEXT", "at": "DOUBLE", "step": "INTEGER", "call_id": "TEXT", "tool": "TEXT",
        "attempt": "INTEGER", "args": "JSON", "effect": "TEXT", "output": "JSON",
        "final": "BOOLEAN", "source": "TEXT", "happened": "BOOLEAN", "then": {"do": "TEXT"},
        "error": {
            "layer": "TEXT", "kind": "TEXT", "message": "TEXT", "type": "TEXT", "status": "INTEGER"
        },
        "exchanges": [{"status": "INTEGER", "response_body": "JSON"}],
        "seconds": "DOUBLE", "fee": "DOUBLE", "cost": "DOUBLE", "model": "TEXT",
        "usage": {"input_tokens": "BIGINT", "output_tokens": "BIGINT"},
        "needs_approval": "BOOLEAN", "child": "BOOLEAN", "topic": "TEXT",
        "declined": "BOOLEAN", "defaults": "JSON", "spent": {"cost": "DOUBLE"}
    }') AS e
    FROM events
)
SELECT key, run_id, position, batch, data, e.type,
    least(greatest(e."at", 0), 2.5e11) AS time,  -- up to the year 9892, which Python can still hold
    e.step, e.call_id, e.tool, e.args, e.effect, e.happened, e.seconds, e.model, e.topic,
    e.needs_approval, e.declined, e.defaults, coalesce(e.child, false) AS child,
    e.spent IS NOT NULL AS from_child, dollars(e.spent.cost) AS child_cost,
    coalesce(e.attempt, 1) AS attempt,
    e.type = 'observation' AND coalesce(e.final, true) AS final,
    coalesce(e.source, 'tool') AS source,
    coalesce(e."then"."do", '') AS next,
    e.error.layer, e.error.kind, e.error.message, e.error.type AS error_type, e.error.status,
    dollars(coalesce(e.cost, e.fee)) AS cost,
    e.usage IS NOT NULL AND e.cost IS NULL AS unpriced,
    e.usage.input_tokens, e.usage.output_tokens,
    hash(e.output) AS output_hash,
    CASE WHEN e.type = 'observation' AND (e.error IS NULL OR e.output IS NOT NULL)
        THEN shape(coalesce(e.output, 'null')) END AS result_shape,
    CASE WHEN e.exchanges[-1].status < 400 THEN shape(e.exchanges[-1].response_body) END
        AS reply_shape
FROM fields JOIN touched USING (run_id);

DROP TABLE commits;

CREATE TABLE imported AS
SELECT key, data ->> 'agent' AS agent FROM parsed
WHERE type = 'run.started' AND (data ->> 'imported') = 'true';

CREATE VIEW segment_events AS
SELECT run_id, position, batch, type, time, step, call_id, tool, data
FROM parsed WHERE batch = (SELECT max(batch) FROM parsed);
