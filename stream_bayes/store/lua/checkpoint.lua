-- Replaces shards, and records the place in the log that each has reached. A repeat is harmless.
-- KEYS[4...]: the shards.  ARGV[5]: the position.  ARGV[6...]: each shard's number and tallies.
for i = 1, #KEYS - 3 do
  redis.call('SET', KEYS[3 + i], ARGV[5 + 2 * i])
  redis.call('HSET', state, 'shard:' .. ARGV[4 + 2 * i], ARGV[5])
end
