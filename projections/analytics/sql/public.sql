-- The tables that users query. `membership` maps each signature to its mode.

CREATE VIEW events AS
SELECT run_id, position, type, to_timestamp(time) AS occurred_at, step, call_id, tool, data
FROM stored.events WHERE $RUN_IS_CHOSEN;

CREATE VIEW runs AS
SELECT run_id, agent, version, model, status, outcome, recovered, degraded, asked_person,
    mode_id, guess AS mode_is_guess,
    to_timestamp(started_at) AS started_at, to_timestamp(ended_at) AS ended_at,
    steps, tool_calls, tool_errors,
    try_cast(input_tokens AS BIGINT) AS input_tokens,
    try_cast(output_tokens AS BIGINT) AS output_tokens,
    cost::DOUBLE AS cost, error_kind, error_message, imported, fork, parent_id, has_gap, events,
    tenant, task_id AS task, metadata::JSON AS metadata, judge_passed
FROM stored.runs LEFT JOIN (
    SELECT key, mode_id, guess FROM stored.signals JOIN stored.membership USING (signature)
    WHERE is_primary
) USING (key) WHERE $KEY_IS_CHOSEN;

CREATE VIEW calls AS
SELECT run_id, agent, call_id, step, tool, effect, args, status, attempts, errors, degraded,
    seconds, fee::DOUBLE AS fee, to_timestamp(time) AS called_at, tenant
FROM stored.calls WHERE $KEY_IS_CHOSEN;

CREATE VIEW failures AS
SELECT run_id, agent, version, origin, step, call_id, attempt, tool, layer, kind,
    error_type AS type, status, message, mode_id, signature, is_primary, recovered,
    to_timestamp(time) AS occurred_at, twin, tenant
FROM stored.signals JOIN stored.membership USING (signature)
WHERE origin IN ('tool', 'model', 'check', 'person', 'expected', 'twin', 'judge')
    AND $KEY_IS_CHOSEN;
