-- Checks unfinished jobs and their links, as job_checks.py does with plain commands.
-- KEYS: job keys. ARGV[1]: 1 if they are blocked.
-- Gives, in MessagePack: the keys of the suspects; the children that the others wait for; each job
-- that has both a parent and children, followed by that parent; and the keys that it left
-- unchecked rather than hold Redis up.
local call, byte = redis.call, string.byte
local blocked, children_left = ARGV[1] == "1", 1000
local OPEN, CLOSE = byte("{"), byte("}")
local suspects, awaited, middles, unchecked = {}, {}, {}, {}

-- Most ready jobs wait for nothing, which one command shows.
local sets = {}
for n, key in ipairs(KEYS) do sets[n] = key .. ":dependencies" end
local may_wait = blocked or call("EXISTS", unpack(sets)) > 0

local last_parent -- Siblings tend to come together.

local function check(key, set)
  local row = call("HMGET", key, "name", "timestamp", "opts", "defa", "parentKey")
  local opts = row[3] or "{}"
  if row[4] or not (row[1] and tonumber(row[2] or "")) then return suspects end
  if byte(opts) ~= OPEN or byte(opts, -1) ~= CLOSE then return suspects end
  if row[5] and row[5] ~= last_parent then
    if call("EXISTS", row[5]) == 0 then return suspects end
    last_parent = row[5]
  end
  if not may_wait then return end
  local number = call("SCARD", set)
  if number == 0 then return blocked and suspects end
  if number > children_left then return unchecked end
  children_left = children_left - number
  for _, child in ipairs(call("SMEMBERS", set)) do
    if call("HGET", child, "parentKey") ~= key then return suspects end
    awaited[#awaited + 1] = child
  end
  if row[5] then
    middles[#middles + 1] = key
    middles[#middles + 1] = row[5]
  end
end

for n, key in ipairs(KEYS) do
  local list = check(key, sets[n])
  if list then list[#list + 1] = key end
end
return cmsgpack.pack({suspects, awaited, middles, unchecked})
