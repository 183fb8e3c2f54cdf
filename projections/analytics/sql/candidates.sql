-- Everything that could explain a run's failure. The lowest rank becomes its primary mode:
--   0 a person's finding
--   1 a tool error that a policy ended the run on, or a model failure that it never got past
--   2 an unrecovered tool error just before the run gave up, looped or hit a limit
--   3 the error that the run ended with
--     then the judge's finding, unless a check failed. analytics/findings.py may outrank it
--   4 an unrecovered tool error in the last step
--   5 a failed check
--   6 an earlier unrecovered tool error
--   7 a tool error that the run got past, but that the model saw or a fallback hid
--   8 a loop
--   9 what the run did
-- Candidates are signed whatever the outcome, so a later verdict never makes a mode id unknown.
-- projections/run/blame.py has the same rule for one run. Change both together.

CREATE VIEW counted AS
SELECT *, CASE
    WHEN error_type = $GAVE_UP THEN 'gave_up'
    WHEN error_kind = 'loop' THEN 'stuck'
    WHEN error_kind = 'limit' AND error_layer = 'flow' THEN 'limit'
END AS symptom
FROM runs WHERE is_counted;

CREATE TABLE candidates AS
WITH last_success AS (
    SELECT key, tool, max(position) AS succeeded_at FROM calls
    SEMI JOIN failed_attempts USING (key) WHERE status = 'ok' GROUP BY ALL
), tool_failures AS (
    SELECT f.*, c.step, c.tool AS asked_tool, c.status = 'ok' AND NOT c.degraded AS unseen,
        c.status = 'ok' OR coalesce(succeeded_at > f.position, false) AS recovered
    FROM failed_attempts f LEFT JOIN calls c USING (key, call_id)
    LEFT JOIN last_success s ON s.key = f.key AND s.tool = c.tool
), all_kinds AS (
    SELECT coalesce(rule, 'tool') AS origin, key, position, time, step, call_id, attempt, tool,
        layer, kind, f.error_type, f.status, message, rule, tool AS subject,
        coalesce(recovered, false) AS recovered,
        CASE
            WHEN step = $UNDO_STEP THEN NULL  -- an undo follows the failure
            WHEN next = 'fail' THEN 1
            WHEN unseen THEN NULL
            WHEN recovered THEN 7
            WHEN symptom = 'gave_up' OR error_layer IN ('tool', 'observation')
                OR error_kind = 'in_doubt' OR symptom IS NOT NULL AND step >= steps - $JUST_BEFORE THEN 2
            WHEN step = steps THEN 4
            ELSE 6
        END AS rank,
        next <> 'fail' AND (recovered OR step < steps) AS guess,
        rule IS DISTINCT FROM 'child' AS always_shown
    FROM tool_failures f JOIN counted USING (key)
    UNION ALL BY NAME
    SELECT 'model' AS origin, key, position, time, step, layer, kind, e.error_type, e.status,
        message, position < last_reply AS recovered, if(position = last_thought, 1, NULL) AS rank,
        true AS always_shown
    FROM failed_turns e JOIN counted USING (key)
    WHERE layer NOT IN ('tool', 'observation')  -- a workflow only passes its step's error on
    UNION ALL BY NAME
    SELECT 'ending' AS origin, key, end_position AS position, ended_at AS time,
        error_layer AS layer, error_kind AS kind, error_type, error_status AS status,
        if(symptom = 'gave_up' AND answer <> '', answer, error_message) AS message, symptom AS rule,
        if(symptom = 'limit', coalesce(error_type, 'unnamed'), last_tool) AS subject,
        if(symptom IN ('gave_up', 'stuck'), last_tool, NULL) AS tool,
        if(ending = 'failed', 3, NULL) AS rank
    FROM counted WHERE error_kind IS NOT NULL
    UNION ALL BY NAME
    SELECT 'check' AS origin, key, position, time, 'flow' AS layer, 'check_failed' AS kind,
        name AS error_type, coalesce(nullif(reason, ''), 'check ' || name || ' failed') AS message,
        nullif(reason, '') AS reason, 'check' AS rule, name AS subject, if(stands, 5, NULL) AS rank,
        stands AS always_shown
    FROM verdicts v SEMI JOIN counted USING (key) WHERE name <> '' AND NOT v.passed
    UNION ALL BY NAME
    SELECT 'loop' AS origin, *, 'loop' AS kind, 'loop' AS rule, tool AS subject, 8 AS rank,
        key NOT IN (SELECT key FROM failed_attempts) AS always_shown
    FROM loops
    UNION ALL BY NAME
    SELECT origin, key, position, time, step, call_id, tool, 'unknown' AS kind,
        coalesce(cause, category, 'marked as at fault') || coalesce(' “' || quotation || '”', '')
            AS message,
        if(joins IS NULL, origin, 'joins') AS rule,
        coalesce(
            joins, if(origin = 'person', cause, NULL),
            concat_ws(': ', tool, coalesce(category, if(tool IS NULL, cause, NULL), 'at fault'))
        ) AS subject,
        CASE WHEN NOT stands THEN NULL WHEN origin = 'person' THEN 0
            WHEN failed_check IS NOT TRUE THEN $FINDING_RANK END AS rank,
        stands AND outcome = 'unknown' AS always_shown
    FROM findings f JOIN counted USING (key)
    WHERE NOT f.passed AND coalesce(step::TEXT, cause, category, joins) IS NOT NULL
    UNION ALL BY NAME
    SELECT 'silent' AS origin, key, end_position AS position, ended_at AS time, 'unknown' AS kind,
        CASE WHEN handed_over THEN steps ELSE last_written[1] END AS step,
        coalesce(verdict_reason, CASE
            WHEN handed_over THEN last_tool || ' was its last call'
            WHEN last_write IS NOT NULL THEN concat_ws(' ', last_write, left(last_written[3], 300))
            ELSE 'It answered: ' || answer
        END) AS message,
        if(handed_over, 'handoff', if(last_write IS NULL, 'no_write', 'last_write')) AS rule,
        if(handed_over, last_tool, last_write) AS subject, subject AS tool, 9 AS rank,
        handed_over OR effects_guessed AS guess
    FROM counted WHERE ending IS NOT NULL
)
SELECT c.* REPLACE (
        coalesce(message, '') AS message, coalesce(c.error_type, '') AS error_type,
        coalesce(subject, '') AS subject, coalesce(c.recovered, false) AS recovered
    ),
    -- A check means the same for every agent. How a run ended, or what it did, does not.
    if(rule = 'check', '', agent) AS scope,
    md5(CASE WHEN rule IS NULL THEN to_json([tool, kind, message, c.error_type, c.status::TEXT])
        ELSE to_json([rule, subject, scope]) END) AS digest
FROM all_kinds c JOIN counted USING (key);

CREATE TABLE already_signed AS SELECT DISTINCT * FROM signed SEMI JOIN candidates USING (digest);

CREATE VIEW unsigned AS
SELECT DISTINCT ON (digest) digest, rule, subject, scope, coalesce(tool, ''), kind,
    if(rule IS NULL, message, ''), error_type, status
FROM candidates ANTI JOIN already_signed USING (digest);
