-- Drops children from their parent's unsuccessful ones, unless they still are so.
-- KEYS[1]: the parent. ARGV: the children's keys.
local parent = KEYS[1]
for _, child in ipairs(ARGV) do
  local own, result = unpack(redis.call("HMGET", child, "parentKey", "returnvalue"))
  local tolerated = redis.call("HEXISTS", parent .. ":failed", child) == 1
  local delivered = redis.call("HEXISTS", parent .. ":processed", child) == 1
  if own == parent and result and not (delivered or tolerated) then
    redis.call("HSET", parent .. ":processed", child, result)
  end
  if own ~= parent or result or delivered or tolerated then
    redis.call("ZREM", parent .. ":unsuccessful", child)
  end
end
return 1
