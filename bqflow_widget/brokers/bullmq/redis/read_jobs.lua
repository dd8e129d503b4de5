-- Reads jobs whose ids hold no colon, as rows of rows.py. It stops early rather than hold Redis up.
-- KEYS: job keys. ARGV[1]: the hash fields, in MessagePack. ARGV[2]: 1 to list the children that
-- have succeeded too. ARGV[3]: how many jobs to read in all, following links if that is more than
-- were named. The rest of ARGV: jobs not to follow links to.
local call = redis.call
local fields, finished, most = cmsgpack.unpack(ARGV[1]), ARGV[2] == "1", tonumber(ARGV[3])
local NAME, PARENT_KEY, FINISHED_ON, FIRST_LARGE = 1, 2, 3, 11
local STATE, DUE, CHILDREN = #fields + 1, #fields + 2, #fields + 3
local FINISHED = {"completed", "failed", "waiting-children", "delayed", "prioritized"}
local UNFINISHED = {"waiting-children", "delayed", "prioritized", "completed", "failed"}
local bytes_left, children_left = 2 * 1024 * 1024, 10000

local filled, active = {}, {}
local function state_of(key, likely)
  local queue, id = string.match(key, "^(.*:)(.*)$")
  for _, state in ipairs(likely) do
    local set = queue .. state
    if filled[set] == nil then filled[set] = call("EXISTS", set) == 1 end
    local score = filled[set] and call("ZSCORE", set, id)
    if score then return state, state == "delayed" and score end
  end
  if not active[queue] then
    active[queue] = {}
    for _, taken in ipairs(call("LRANGE", queue .. "active", 0, -1)) do active[queue][taken] = true end
  end
  return active[queue][id] and "active" or "waiting", false
end

-- False for none, nil for too many.
local function children_of(key)
  local awaited, processed = key .. ":dependencies", key .. ":processed"
  local tolerated, unsuccessful = key .. ":failed", key .. ":unsuccessful"
  if call("EXISTS", awaited, processed, tolerated, unsuccessful) == 0 then return false end
  local number = call("SCARD", awaited) + (finished and call("HLEN", processed) or 0)
    + call("HLEN", tolerated) + call("ZCARD", unsuccessful)
  if number > children_left then return nil end
  children_left = children_left - number
  return {call("SMEMBERS", awaited), finished and call("HKEYS", processed) or {},
    call("HKEYS", tolerated), call("ZRANGE", unsuccessful, 0, -1)}
end

local keys, seen = {unpack(KEYS)}, {}
local function follow(key)
  if key and #keys < most and not seen[key] then
    seen[key] = true
    keys[#keys + 1] = key
  end
end
if #keys < most then
  for _, key in ipairs(KEYS) do seen[key] = true end
  for n = 4, #ARGV do seen[ARGV[n]] = true end
end

local rows, n = {}, 1
while keys[n] and bytes_left > 0 do
  local key = keys[n]
  local row = call("HMGET", key, unpack(fields))
  for field = FIRST_LARGE, #fields do
    if row[field] then bytes_left = bytes_left - #row[field] end
  end
  local children = children_of(key)
  if children ~= nil and bytes_left > 0 then
    row[STATE], row[DUE] = false, false
    if row[NAME] then row[STATE], row[DUE] = state_of(key, row[FINISHED_ON] and FINISHED or UNFINISHED) end
    row[CHILDREN] = children
    rows[key] = row
    if #keys < most then
      follow(row[PARENT_KEY])
      for _, collection in ipairs(children or {}) do
        for _, child in ipairs(collection) do follow(child) end
      end
    end
  end
  n = n + 1
end
return cmsgpack.pack(rows)
