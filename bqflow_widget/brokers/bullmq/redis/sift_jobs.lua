-- Picks out the jobs that may match a search, so that the others never cross the network.
-- KEYS: job keys. ARGV[1]: the clues of flow/text_search.py, in MessagePack.
-- Gives how many keys it got through, since it stops early rather than hold Redis up, and then
-- the place of each job that it picked.
local call, find, lower = redis.pcall, string.find, string.lower
local bytes_left, TOO_LARGE = 128 * 1024, 256 * 1024

local reply, parts, n = {0}, {}, 0
for place, key in ipairs(KEYS) do
  local row = call("HMGET", key, "name", "data", "failedReason", "defa")
  local name, data, reason, deferred = row[1] or "", row[2] or "", row[3] or "", row[4] or ""
  local size = #name + #data + #reason + #deferred
  if row.err or size > TOO_LARGE then
    reply[#reply + 1] = place
    name, data, reason, deferred = "", "", "", ""
  end
  parts[n + 1], parts[n + 2], parts[n + 3], parts[n + 4], parts[n + 5] = key, name, data, reason, deferred
  reply[1], n, bytes_left = place, n + 5, bytes_left - size
  if bytes_left <= 0 then break end
end

-- Most slices hold no match, which one look at all their text shows.
local all, clues, occurs = lower(table.concat(parts)), {}, {}
for number, spellings in ipairs(cmsgpack.unpack(ARGV[1])) do
  local present = {}
  for _, spelling in ipairs(spellings) do
    if occurs[spelling] == nil then occurs[spelling] = find(all, spelling, 1, true) or false end
    if occurs[spelling] then present[#present + 1] = spelling end
  end
  if #present == 0 then return reply end
  clues[number] = present
end

local function shows(text, spellings)
  for _, spelling in ipairs(spellings) do
    if find(text, spelling, 1, true) then return true end
  end
  return false
end

local start = 1
for first = 1, n, 5 do
  local size = #parts[first] + #parts[first + 1] + #parts[first + 2] + #parts[first + 3] + #parts[first + 4]
  local text, number = string.sub(all, start, start + size - 1), 1
  while clues[number] and shows(text, clues[number]) do number = number + 1 end
  if not clues[number] then reply[#reply + 1] = (first + 4) / 5 end
  start = start + size
end
return reply
