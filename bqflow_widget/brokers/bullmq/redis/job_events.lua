-- Picks out the events that name some jobs, so that the others never cross the network.
-- KEYS[1]: a queue's events. ARGV[1]: the entry to go back from. ARGV[2]: how many entries to look
-- at, at most. The rest of ARGV: the jobs' ids.
-- Gives how many entries it looked at, since it stops early rather than hold Redis up, the id of
-- the last (or "" at the stream's start), and the entries that it picked.
local from, most, wanted = ARGV[1], math.min(tonumber(ARGV[2]), 1200), {}
for n = 3, #ARGV do wanted[ARGV[n]] = true end
local PAGE, bytes_left, looked_at, picked = 100, 512 * 1024, 0, {}

while true do
  local entries = redis.call("XREVRANGE", KEYS[1], from, "-", "COUNT", PAGE)
  for _, entry in ipairs(entries) do
    local fields, named = entry[2], false
    for n = 1, #fields, 2 do
      local name, value = fields[n], fields[n + 1]
      bytes_left = bytes_left - #value
      if wanted[value] and (name == "jobId" or name == "deduplicatedJobId") then named = true end
    end
    if named then picked[#picked + 1] = entry end
  end
  looked_at = looked_at + #entries
  if #entries < PAGE then return {looked_at, "", picked} end
  local last = entries[PAGE][1]
  if looked_at >= most or bytes_left <= 0 then return {looked_at, last, picked} end
  from = "(" .. last
end
