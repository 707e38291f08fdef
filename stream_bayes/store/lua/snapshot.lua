-- Reads, at one moment, the small records that a backup must agree with.
-- KEYS: state, upkeep, imported, coverage, the streams of imports and of rejected messages.
local function edge(command, key, from, to)
  local entry = redis.call(command, key, from, to, 'COUNT', 1)[1]
  return entry and entry[1] or '0-0'
end
return {
  redis.call('HGETALL', KEYS[1]),
  redis.call('HVALS', KEYS[2]),
  redis.call('HGETALL', KEYS[3]),
  redis.call('LLEN', KEYS[4]),
  edge('XREVRANGE', KEYS[5], '+', '-'),
  edge('XREVRANGE', KEYS[6], '+', '-'),
}
