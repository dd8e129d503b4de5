-- Goes before BullMQ's removal scripts, which delete whatever stands at the key of a job's child.
-- A child that was removed may have left its id to a job of another flow, so they are shown only
-- the children that name the job as their parent. With `give_up`, the job stops awaiting the rest.
local real = redis.call
local collections = {dependencies = 1, unsuccessful = 1, processed = 2, failed = 2}
local listings = {SMEMBERS = true, ZRANGE = true, HGETALL = true}
local redis = {call = function(command, key, ...)
  local reply = real(command, key, ...)
  if not listings[command] then return reply end
  local owner, collection = string.match(key, "^(.*):([^:]*)$")
  local step = collections[collection]
  if not step then return reply end
  local own = {}
  for index = 1, #reply, step do
    local child = reply[index]
    if real("HGET", child, "parentKey") == owner or real("EXISTS", child) == 0 then
      for part = index, index + step - 1 do own[#own + 1] = reply[part] end
    elseif give_up and collection == "dependencies" then
      real("SREM", key, child)
    end
  end
  return own
end}
