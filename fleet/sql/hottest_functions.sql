-- Where the CPUs' time went, by the function that was running: in all, and in stalls.
-- Rounding to nanoseconds makes equal sums equal, in whichever order an engine adds them up.
SELECT
    leaf AS name,
    round(sum(ms), 6) AS self_ms,
    round(sum(CASE WHEN in_stall THEN ms ELSE 0 END), 6) AS in_stall_ms,
    count(DISTINCT capture) AS captures
FROM stacks
WHERE on_cpu AND ms IS NOT NULL
GROUP BY leaf
ORDER BY self_ms DESC, name
LIMIT 100
