-- The causes that one build has and no other does. Its parameter is that build.
-- `profiler diff --sort cause` says which are beyond chance.
WITH marked AS (
    SELECT cause, device, stall_ms, file, coalesce(build = ?, false) AS is_in_build
    FROM captures
    WHERE root_kind IS NOT NULL
)
SELECT
    cause,
    count(*) AS captures,
    count(DISTINCT device) AS devices,
    round(sum(stall_ms), 6) AS total_ms,
    max_by(file, stall_ms) AS longest
FROM marked
GROUP BY cause
HAVING bool_and(is_in_build)
ORDER BY total_ms DESC, cause
