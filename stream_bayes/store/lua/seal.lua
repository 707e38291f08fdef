-- Adds seen hashes from the log to the stream KEYS[4], under the last position that they cover.
-- A repeat changes nothing.  ARGV[5...]: kind, position, time, hashes.
local field = 'sealed:' .. ARGV[5]
if tonumber(redis.call('HGET', state, field) or 0) < tonumber(ARGV[6]) then
  redis.call('XADD', KEYS[4], ARGV[6] .. '-0', 'at', ARGV[7], 'marks', ARGV[8])
  redis.call('HSET', state, field, ARGV[6])
end
