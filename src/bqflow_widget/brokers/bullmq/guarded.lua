-- Runs BullMQ's own scripts, if some conditions hold, with nothing in between.
-- guarded.py puts them before this, as the functions of the table `scripts`.
-- ARGV[1], ARGV[2]: the conditions and the calls, in MessagePack.
for number, condition in ipairs(cmsgpack.unpack(ARGV[1])) do
  local found, wanted = redis.call(unpack(condition[1])), condition[2]
  if type(wanted) == "boolean" then found = found ~= false and found ~= 0 end
  if found ~= wanted then return {"unmet", number} end
end

local results = {}
for number, call in ipairs(cmsgpack.unpack(ARGV[2])) do
  local ok, result = pcall(scripts[call[1]], call[2], call[3])
  if not ok then return {"stopped", number, type(result) == "table" and result.err or tostring(result)} end
  results[number] = result or false
end
return {"done", results}
