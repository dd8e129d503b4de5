-- Goes before BullMQ's removal scripts, which delete whatever stands at the key of a job's child.
-- They are shown only the children that were planned, whose keys are the last of ARGV, in
-- MessagePack. A child that was removed may have left its id to a job of another flow, so each must
-- also name the job as its parent. With `give_up`, the job stops awaiting such strangers.
local real = redis.call
local planned = {}
for _, key in ipairs(cmsgpack.unpack(ARGV[#ARGV])) do planned[key] = true end
local collections = {dependencies = 1, unsuccessful = 1, processed = 2, failed = 2}
local listings = {SMEMBERS = true, ZRANGE = true, HGETALL = true}
local redis = {call = function(command, key, ...)
  local reply = real(command, key, ...)
  if not listings[command] then return reply end
  local owner, collection = string.match(key, "^(.*):([^:]*)$")
  local step = collections[collection]
  if not step then return reply end
  local shown = {}
  for index = 1, #reply, step do
    local child = reply[index]
    local is_own = real("HGET", child, "parentKey") == owner
    local is_gone = not is_own and real("EXISTS", child) == 0
    if is_gone or (is_own and planned[child]) then
      for part = index, index + step - 1 do shown[#shown + 1] = reply[part] end
    elseif give_up and not is_own and collection == "dependencies" then
      real("SREM", key, child)
    end
  end
  return shown
end}
