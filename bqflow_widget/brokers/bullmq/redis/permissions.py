"""The commands that bqflow needs, each with arguments with which to ask whether it is allowed."""

import re
from collections.abc import Iterable

from bqflow_widget.brokers.bullmq.redis.connection import Command

KEY = "KEY"
"""Stands for a key in these arguments."""

READS = {
    **dict.fromkeys(("EXISTS", "GET", "PTTL", "TYPE", "LLEN", "SCARD", "SMEMBERS"), KEY),
    **dict.fromkeys(("HGETALL", "HKEYS", "HLEN", "ZCARD"), KEY),
    **dict.fromkeys(("HEXISTS", "HGET", "HMGET", "HSTRLEN", "LPOS", "SISMEMBER"), "KEY 0"),
    **dict.fromkeys(("ZMSCORE", "ZRANK", "ZSCORE", "HSCAN", "SSCAN", "ZSCAN"), "KEY 0"),
    **dict.fromkeys(("LRANGE", "ZRANGE", "ZRANGEBYSCORE", "ZREVRANGE"), "KEY 0 0"),
    "XREVRANGE": "KEY + -",
}
WRITES = {
    **dict.fromkeys(("DEL", "INCR", "LPOP", "PERSIST"), KEY),
    **dict.fromkeys(("HDEL", "LINDEX", "LPUSH", "RPUSH", "SADD", "SET", "SREM", "ZREM"), "KEY 0"),
    **dict.fromkeys(("HMSET", "HSET", "LREM", "LTRIM", "ZADD", "ZREVRANGEBYSCORE"), "KEY 0 0"),
    "RENAME": "KEY KEY",
    "XADD": "KEY * 0 0",
}
"""What BullMQ's scripts run, besides reads."""

REFUSED_AMONG = """
-- Those of the commands that this user may not run on the key, or false if Redis cannot say.
local function refused_among(commands, key)
  local known, may_run = pcall(function() return redis.acl_check_cmd end)
  if not (known and may_run) then return false end
  local refused = {}
  for _, command in ipairs(commands) do
    local words = {}
    for word in string.gmatch(command, "%S+") do
      words[#words + 1] = word == "KEY" and key or word
    end
    local exists, allowed = pcall(may_run, unpack(words))
    if not (exists and allowed) then refused[#refused + 1] = words[1] end
  end
  return refused
end
"""


def on_key(name: str, key: str) -> Command:
    return [name, *[key if word == KEY else word for word in READS[name].split()]]


def commands_in(lua: str) -> list[str]:
    """Those that a script names, for `refused_among`."""
    named = set(re.findall(r"""["']([A-Za-z]+)["']\s*[,)]""", lua.upper()))
    pushes = {"LPUSH", "RPUSH"} if "PUSHCMD" in lua.upper() else set()  # An argument names them.
    return [f"{name} {words}" for name, words in (READS | WRITES).items() if name in named | pushes]


def as_rules(names: Iterable[str]) -> str:
    """As ACL SETUSER takes them."""
    return " ".join(f"+{name.lower()}" for name in names)
