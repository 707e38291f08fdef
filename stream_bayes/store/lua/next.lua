-- Reads the id of the entry after ARGV[i] in each stream KEYS[i] that has one. It may be huge.
local ids = {}
for i, stream in ipairs(KEYS) do
  local entry = redis.call('XRANGE', stream, '(' .. ARGV[i], '+', 'COUNT', 1)[1]
  ids[#ids + 1] = entry and entry[1]
end
return ids
