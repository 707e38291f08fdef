-- Stores a configuration in KEYS[1], unless one with a stamp as late is there.
-- ARGV: its JSON, its revision, its stamp, its number of partitions.
if tonumber(redis.call('HGET', KEYS[1], 'stamp') or -1) < tonumber(ARGV[3]) then
  -- First, or a full server would refuse the rest.
  redis.call('DEL', KEYS[1])
  redis.call('HSET', KEYS[1], 'json', ARGV[1], 'revision', ARGV[2], 'stamp', ARGV[3], 'partitions', ARGV[4])
end
