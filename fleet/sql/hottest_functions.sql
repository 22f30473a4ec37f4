-- Where the CPUs' time went, by the function that was running: in all, and in stalls.
SELECT
    leaf AS name,
    sum(ms) AS self_ms,
    sum(CASE WHEN in_stall THEN ms ELSE 0 END) AS in_stall_ms,
    count(DISTINCT capture) AS captures
FROM stacks
WHERE on_cpu AND ms IS NOT NULL
GROUP BY leaf
ORDER BY self_ms DESC, name
LIMIT 100
