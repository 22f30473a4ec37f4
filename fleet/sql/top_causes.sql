-- Root causes by the time that they have cost, as `profiler explain` ranks them.
SELECT
    cause,
    count(*) AS captures,
    count(DISTINCT device) AS devices,
    round(sum(stall_ms), 6) AS total_ms,
    percentile_disc(0.5) WITHIN GROUP (ORDER BY stall_ms) AS median_ms,
    percentile_disc(0.95) WITHIN GROUP (ORDER BY stall_ms) AS p95_ms,
    max_by(file, stall_ms) AS longest
FROM captures
WHERE root_kind IS NOT NULL
GROUP BY cause
ORDER BY total_ms DESC, cause
