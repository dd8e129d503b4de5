-- Runs BullMQ's own scripts, if some conditions hold, with nothing in between.
-- conditional_write.py puts them before this, as the functions of the table `scripts`,
-- with the commands that they run as `needed`.
-- ARGV: how many conditions there are, then each condition and each call, in MessagePack.

-- Redis undoes nothing, so a command that is refused midway could strand a job.
local refused = refused_among(needed, KEYS[1])
if refused and #refused > 0 then return {"forbidden", refused} end

local conditions = tonumber(ARGV[1])
for number = 1, conditions do
  local command, wanted = unpack(cmsgpack.unpack(ARGV[1 + number]))
  local found = redis.call(unpack(command))
  if type(wanted) == "boolean" then found = found ~= false and found ~= 0 end
  if found ~= wanted then return {"unmet", number} end
end

local results = {}
for number = 1, #ARGV - conditions - 1 do
  local name, keys, arguments = unpack(cmsgpack.unpack(ARGV[1 + conditions + number]))
  local ok, result = pcall(scripts[name], keys, arguments)
  if not ok then
    return {"stopped", number, type(result) == "table" and result.err or tostring(result)}
  end
  results[number] = result or false
end
return {"done", results}
