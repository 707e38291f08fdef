-- Reads the id of the entry after ARGV[1] in the stream KEYS[1], and not the entry, which may be huge.
local entry = redis.call('XRANGE', KEYS[1], '(' .. ARGV[1], '+', 'COUNT', 1)[1]
return entry and entry[1]
