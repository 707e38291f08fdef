-- Notes in the sorted set KEYS[1] that the worker ARGV[1], if not empty, is alive. Returns the
-- holder of the lease KEYS[2], the event names in the status hash KEYS[3], and the workers that
-- have said so within ARGV[2] seconds.
local clock = redis.call('TIME')
local now = clock[1] + clock[2] / 1e6
redis.call('ZREMRANGEBYSCORE', KEYS[1], '-inf', now - ARGV[2])
-- A full server may refuse it.
if ARGV[1] ~= '' then redis.pcall('ZADD', KEYS[1], now, ARGV[1]) end
return {
  redis.call('GET', KEYS[2]),
  redis.call('HGET', KEYS[3], 'event_names'),
  redis.call('ZRANGE', KEYS[1], 0, -1),
}
