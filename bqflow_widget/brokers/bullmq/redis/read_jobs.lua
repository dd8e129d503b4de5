-- Reads jobs whose ids hold no colon, as rows of rows.py. It stops early rather than hold Redis up.
-- KEYS: job keys. ARGV[1]: the hash fields, in MessagePack. ARGV[2]: 1 to list the children that
-- have succeeded too. ARGV[3]: how many jobs to read in all, following links if that is more than
-- were named. The rest of ARGV: jobs not to follow links to.
-- Gives the rows, false for a job that is too large, and the keys of those after the named ones.
local call = redis.call
local fields, finished, most = cmsgpack.unpack(ARGV[1]), ARGV[2] == "1", tonumber(ARGV[3])
local NAME, PARENT_KEY, FIRST_LARGE = 1, 2, 11
local STATE, DUE, CHILDREN = #fields + 1, #fields + 2, #fields + 3
local SORTED_STATES = {"completed", "failed", "waiting-children", "delayed", "prioritized"}
local bytes_left, children_left = 2 * 1024 * 1024, 10000

-- `queue` ends in a colon, and `rows` are those of `ids`.
local function add_states(queue, ids, rows)
  for _, state in ipairs(SORTED_STATES) do
    local set = queue .. state
    if call("EXISTS", set) == 1 then
      local others = {}
      for n, score in ipairs(call("ZMSCORE", set, unpack(ids))) do
        if score then
          local row = rows[ids[n]]
          row[STATE], row[DUE] = state, state == "delayed" and score
        else
          others[#others + 1] = ids[n]
        end
      end
      if #others == 0 then return end
      ids = others
    end
  end
  local active = {}
  for _, taken in ipairs(call("LRANGE", queue .. "active", 0, -1)) do active[taken] = true end
  for _, id in ipairs(ids) do rows[id][STATE] = active[id] and "active" or "waiting" end
end

local function any_has_children(keys)
  local names, n = {}, 0
  for _, key in ipairs(keys) do
    names[n + 1], names[n + 2] = key .. ":dependencies", key .. ":processed"
    names[n + 3], names[n + 4] = key .. ":failed", key .. ":unsuccessful"
    n = n + 4
  end
  return call("EXISTS", unpack(names)) > 0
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

-- Most levels are all leaves, which one command shows.
local leaves = any_has_children(keys) and 0 or #keys
local rows, queues, n = {}, {}, 1
while keys[n] and bytes_left > 0 do
  local key = keys[n]
  local row = call("HMGET", key, unpack(fields))
  for field = FIRST_LARGE, #fields do
    if row[field] then bytes_left = bytes_left - #row[field] end
  end
  local children = n > leaves and children_of(key)
  rows[n] = false
  if children ~= nil and bytes_left > 0 then
    row[STATE], row[DUE], row[CHILDREN] = false, false, children
    rows[n] = row
    if row[NAME] then
      local queue, id = string.match(key, "^(.*:)(.*)$")
      local own = queues[queue] or {ids = {}, rows = {}}
      queues[queue], own.ids[#own.ids + 1], own.rows[id] = own, id, row
    end
    if #keys < most then
      follow(row[PARENT_KEY])
      for _, collection in ipairs(children or {}) do
        for _, child in ipairs(collection) do follow(child) end
      end
    end
  end
  n = n + 1
end
for queue, own in pairs(queues) do add_states(queue, own.ids, own.rows) end
return cmsgpack.pack({rows, {unpack(keys, #KEYS + 1)}})
