-- One row for each touched run.

-- A reply that gives up or passes a limit is how the run ends, and no failure of the model.
CREATE VIEW failed_turns AS
FROM parsed WHERE type = 'thought' AND layer <> 'flow' AND error_type IS DISTINCT FROM $GAVE_UP;

CREATE TABLE runs AS
WITH totals AS (
    SELECT key, count(*)::INTEGER AS events, max(position) <> count(*) AS has_gap,
        min(time) AS first_time, coalesce(max(step) FILTER (type <> 'finding'), 0) AS steps,
        sum(hash(data ->> 'text')) FILTER (type = 'message') AS messages,
        sum(input_tokens)::DOUBLE AS input_tokens, sum(output_tokens)::DOUBLE AS output_tokens,
        sum(cost)::DECIMAL(38, 9) AS known_cost, bool_or(unpriced) AS unpriced,
        sum(child_cost)::DECIMAL(38, 9) AS child_cost,
        bool_or(from_child AND parsed.child_cost IS NULL) AS child_unpriced,
        bool_or(next IN ('ask', 'approve') OR needs_approval IS TRUE OR type = 'resolved') AS asked,
        bool_or(topic IS NOT DISTINCT FROM 'lean_mode') AS lean,
        list_sort(list_distinct(list(batch))) AS batches,
        max(position) FILTER (type = 'thought') AS last_thought,
        max(position) FILTER (type = 'thought' AND (kind IS NULL OR error_type = $GAVE_UP))
            AS last_reply,
        bool_or(type = 'thought' AND next = 'fallback') AS changed_model,
        -- A model that stood in must not be blamed for the failure of the first.
        coalesce(
            arg_min(model, position) FILTER (type = 'thought' AND next = 'fallback'),
            arg_max(model, position) FILTER (type = 'thought')
        ) AS model,
        min(time) FILTER (type = 'run.started') AS start_time,
        arg_min(data, position) FILTER (type = 'run.started') AS started,
        arg_max(data, position) FILTER (type = 'run.claimed') AS claimed,
        max(position) FILTER (type = 'run.ended') AS end_position
    FROM parsed GROUP BY key
), starts AS (
    SELECT * EXCLUDE (started, claimed), left(started ->> 'input', 300) AS task,
        json_transform(started, '{
            "agent": "TEXT", "version": "TEXT", "imported": "BOOLEAN",
            "tenant": "TEXT", "task": "TEXT", "expected": "JSON", "metadata": "JSON",
            "continues": "TEXT", "input": "JSON", "data": "JSON",
            "fork": {"redrive": "BOOLEAN", "parent": "TEXT", "eval": "TEXT"},
            "parent": {"run_id": "TEXT"}
        }') AS start,
        CASE WHEN claimed NOT NULL THEN coalesce(claimed ->> 'version', '') END AS claimed_version
    FROM totals
), endings AS (
    SELECT key, time AS ended_at, position AS end_position, data ->> 'status' AS ending,
        layer AS error_layer, kind AS error_kind, error_type, status AS error_status,
        message AS error_message, left(data ->> 'output', 300) AS answer
    FROM parsed WHERE type = 'run.ended'
), judged AS (
    SELECT key, bool_and(passed) FILTER (name = '') AS passed,
        bool_or(NOT passed AND name <> '') AS failed_check,
        max(nullif(reason, '')) FILTER (name = '' AND NOT passed) AS verdict_reason
    FROM verdicts WHERE stands GROUP BY key
), opinions AS (
    SELECT key, bool_or(origin = 'judge') AS was_judged,
        bool_or(passed) FILTER (origin = 'judge') AS judge_passed,
        max(step) FILTER (origin = 'judge' AND NOT passed) AS judge_step,
        max(step) FILTER (origin = 'person') AS person_step
    FROM findings WHERE stands GROUP BY key
), work AS (
    SELECT key, count(*)::INTEGER AS tool_calls, sum(errors)::INTEGER AS tool_errors,
        bool_or(degraded) AS used_fallback, bool_or(effect IS NULL) AS effects_guessed,
        bool_or(reaches_person) AS reached_person,
        list_distinct(list(tool) FILTER (status = 'ok')) AS worked,
        list_distinct(list(tool)) AS called,
        to_json(list_sort(list(
            (position, json_array(position, step, call_id, tool, args, defaults, took_effect))
        ) FILTER (may_write)).list_transform(lambda entry: entry[2]))::TEXT AS writes,
        hash(sum(hash(tool, args)) FILTER (may_write AND took_effect)) AS writes_hash,
        -- Undo calls come after the run has failed.
        arg_max(tool, position) FILTER (step > $UNDO_STEP) AS last_tool,
        arg_max(reaches_person, position) FILTER (step > $UNDO_STEP) AS handed_over,
        arg_max(tool, position) FILTER (step > $UNDO_STEP AND wrote) AS last_write,
        arg_max((step, tool, args), position) FILTER (step > $UNDO_STEP AND wrote) AS last_written
    FROM calls GROUP BY key
)
SELECT * EXCLUDE (start) REPLACE (
        coalesce(tool_calls, 0) AS tool_calls, coalesce(tool_errors, 0) AS tool_errors,
        coalesce(model, '') AS model
    ),
    coalesce(start.agent, '') AS agent,
    coalesce(claimed_version, start.version, '') AS version,
    coalesce(start.imported, false) AS imported,
    key IN (SELECT key FROM failed_turns UNION ALL SELECT key FROM failed_attempts) AS met_error,
    asked OR reached_person IS TRUE
        OR key IN (SELECT key FROM waits WHERE reason = 'in_doubt' AND NOT passed_up)
        AS asked_person,
    used_fallback IS TRUE OR changed_model IS TRUE AS stood_in,
    start.fork IS NOT NULL AS fork,
    start.fork IS NULL AND start.agent IS DISTINCT FROM $JUDGE_AGENT AS is_counted,
    start.tenant, start.metadata::TEXT AS metadata, start.expected::TEXT AS expected,
    -- A sub-agent does only a part of the task that it may have been told.
    CASE WHEN start.parent IS NULL THEN start.task END AS task_id,
    -- With no id, a task is all that the run was given. A later turn means little by itself.
    CASE
        WHEN task_id IS NOT NULL THEN hash(to_json([start.agent, start.tenant, task_id]))
        WHEN start.continues IS NULL AND start.input::TEXT NOT IN ('null', '""') THEN hash(to_json(
            [start.agent, start.tenant, start.input::TEXT, start.data::TEXT, messages::TEXT]
        ))
    END AS task_key,
    start.fork.redrive IS TRUE AS redrive,
    start.fork.parent AS forked_from,
    start.fork.eval IS NOT NULL AS in_eval,
    start.parent.run_id AS parent_id,
    coalesce(start_time, first_time) AS started_at,
    coalesce(ending, if(key IN (SELECT key FROM waits), 'waiting', 'running')) AS status,
    CASE
        WHEN has_gap THEN 'unknown'
        WHEN ending IS NULL THEN 'open'
        WHEN failed_check OR NOT passed THEN 'failed'
        WHEN passed THEN 'completed'
        ELSE ending
    END AS outcome
FROM touched JOIN starts USING (key) LEFT JOIN endings USING (key, end_position)
LEFT JOIN judged USING (key) LEFT JOIN work USING (key) LEFT JOIN opinions USING (key);

CREATE VIEW segment_calls AS
SELECT key, run_id, agent, tenant, started_at, position, time, call_id, step, tool, effect, args,
    calls.status, attempts, errors, degraded, seconds, fee, result_shape, reply_shape,
    (row_number() OVER (PARTITION BY key ORDER BY position DESC) - 1)::INTEGER AS later_calls
FROM calls JOIN runs USING (key) WHERE is_counted;
