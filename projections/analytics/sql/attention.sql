-- What may need a person. The report decides by age what to show.

CREATE VIEW segment_attention AS
WITH waiting AS (
    SELECT key, reason AS topic, call_id, tool, detail,
        coalesce(if(reason = 'approval', calls.time, NULL), waits.time) AS time
    FROM waits LEFT JOIN calls USING (key, call_id)
    WHERE reason IN ('approval', 'input', 'in_doubt') AND NOT passed_up
), last_events AS (
    -- Of each write that is still open, or that was closed without an answer.
    SELECT key, call_id, calls.tool, unnest(arg_max({
        'type': e.type, 'time': e.time, 'next': next,
        'in_doubt': kind = 'in_doubt' AND happened IS NULL AND declined IS NULL
    }, e.position))
    FROM calls JOIN parsed e USING (key, call_id)
    WHERE calls.effect = 'write' AND calls.status <> 'ok' AND NOT calls.child
        AND e.type <> 'finding'
    GROUP BY key, call_id, calls.tool
), unsettled AS (
    SELECT key, call_id, tool, time,
        if(type = 'intent', 'unanswered', if(next = 'settle', 'in_doubt', 'abandoned')) AS topic
    FROM last_events ANTI JOIN (FROM waiting WHERE topic = 'in_doubt') USING (key, call_id)
    WHERE type = 'intent' OR next = 'settle' OR in_doubt
), contradicted AS (
    SELECT DISTINCT late.key, 'contradicted' AS topic, late.call_id, late.tool, late.time,
        if(late.kind IS NULL OR late.happened, 'it did happen', 'it did not happen') AS detail
    FROM parsed late JOIN parsed settled USING (key, call_id, attempt)
    WHERE late.type = 'late_result' AND settled.type = 'observation'
        AND settled.source IN ('person', 'reconcile') AND settled.next <> 'settle'
        AND (late.kind IS NULL OR late.happened)
            <> coalesce(settled.happened, settled.kind IS NULL AND settled.final)
), alerts AS (
    SELECT key, topic, time, data ->> 'text' AS detail FROM parsed
    WHERE type = 'notice' AND topic = 'alert'
), inputs AS (
    SELECT key, any_value(data ->> 'input') AS input, arg_max(data ->> 'text', position) AS thought,
        arg_max(data ->> 'key', position) AS business_key
    FROM parsed SEMI JOIN waiting USING (key)
    WHERE type IN ('run.started', 'thought', 'action') GROUP BY key
), items AS (
    FROM waiting UNION ALL BY NAME FROM unsettled
    UNION ALL BY NAME FROM contradicted UNION ALL BY NAME FROM alerts
)
SELECT key, run_id, agent, topic, call_id, items.tool, items.time, left(detail, 500) AS detail,
    left(args, 500) AS args,
    lower(concat_ws(
        ' ', run_id, agent, tenant, items.tool, args, detail, input, thought, business_key
    )) AS searched,
    -- A fork is an experiment, unless it has really written.
    fork AND NOT redrive AND topic IN ('approval', 'input', 'alert') AS experiment
FROM items JOIN runs USING (key) LEFT JOIN calls USING (key, call_id) LEFT JOIN inputs USING (key);
