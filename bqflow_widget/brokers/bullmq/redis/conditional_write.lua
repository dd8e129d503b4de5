-- Runs BullMQ's own scripts, if some conditions hold, with nothing in between.
-- conditional_write.py puts them before this, as the functions of the table `scripts`,
-- with the commands that they run as `needed`.
-- ARGV: how many conditions there are, then each condition and each call, in MessagePack;
-- and last the replicas that this node had a moment ago.

-- An old primary takes writes until it is told of the failover, but it has lost a replica by then.
local function may_be_deposed()
  if next(refused_among({"INFO"}, KEYS[1]) or {}) then return false end
  local ok, info = pcall(redis.call, "INFO", "replication")
  if not ok or type(info) ~= "string" then return false end
  for replica in string.gmatch(ARGV[#ARGV], "%S+") do
    if not string.find(info, replica, 1, true) then return true end
  end
  return string.find(info, "role:slave", 1, true) ~= nil
end
if may_be_deposed() then return {"deposed"} end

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
for number = 1, #ARGV - conditions - 2 do
  local name, keys, arguments = unpack(cmsgpack.unpack(ARGV[1 + conditions + number]))
  local ok, result = pcall(scripts[name], keys, arguments)
  if not ok then
    return {"stopped", number, type(result) == "table" and result.err or tostring(result)}
  end
  results[number] = result or false
end
return {"done", results}
