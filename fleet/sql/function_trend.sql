-- One function's time in stalls, on a CPU and off, with its callees, by day and build.
-- Its parameter is the function, as `frames` spells it.
WITH spent AS (
    SELECT capture, sum(ms) AS ms
    FROM stacks
    WHERE in_stall AND array_contains(frames, ?)
    GROUP BY capture
)
SELECT
    captures.day,
    captures.build,
    count(*) AS captures,
    count(spent.ms) AS with_function,
    round(coalesce(sum(spent.ms), 0), 6) AS in_stall_ms,
    coalesce(sum(spent.ms), 0) / count(*) AS ms_per_capture
FROM captures
LEFT JOIN spent ON spent.capture = captures.capture
GROUP BY captures.day, captures.build
ORDER BY captures.day, captures.build
