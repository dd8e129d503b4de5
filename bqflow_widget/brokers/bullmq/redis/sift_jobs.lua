-- Picks out the jobs that may match a search, so that the others never cross the network.
-- KEYS: job keys. ARGV[1]: the clues of flow/text_search.py, in MessagePack. ARGV[2]: 1 to look in
-- the keys too. ARGV[3]: 1 to measure each job before reading it. The rest of ARGV: the hash fields
-- to look in, the largest first.
-- Gives how many keys it got through, since it stops early rather than hold Redis up, and then
-- the place of each job that it picked.
local call, find, concat, type = redis.pcall, string.find, table.concat, type
local with_keys, wary, fields = ARGV[2] == "1", ARGV[3] == "1", {unpack(ARGV, 4)}
local bytes_left, TOO_LARGE = 128 * 1024, 256 * 1024

-- Nil if it is not read.
local function text_of(key)
  if wary and (tonumber(call("HSTRLEN", key, fields[1])) or 0) > TOO_LARGE then return nil end
  if not fields[2] then -- This spares a table for each job.
    local value = call("HGET", key, fields[1]) or ""
    return type(value) == "string" and value or nil
  end
  local row = call("HMGET", key, unpack(fields))
  if row.err then return nil end
  for n = 1, #fields do row[n] = row[n] or "" end
  row[#fields + 1] = with_keys and key or nil
  return concat(row, " ")
end

local reply, texts = {0}, {}
for place = 1, #KEYS do
  local text = text_of(KEYS[place])
  bytes_left = bytes_left - (text and #text or 0)
  if not text or #text > TOO_LARGE then reply[#reply + 1], text = place, "" end
  texts[place] = text
  if bytes_left <= 0 then break end
end
reply[1] = #texts

-- Most slices hold no match, which one look at all their text shows.
local all, clues, occurs = string.lower(concat(texts)), {}, {}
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
for place = 1, #texts do
  local after = start + #texts[place]
  local text, number = string.sub(all, start, after - 1), 1
  while clues[number] and shows(text, clues[number]) do number = number + 1 end
  if not clues[number] then reply[#reply + 1] = place end
  start = after
end
return reply
