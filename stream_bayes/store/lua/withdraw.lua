-- Removes the hashes KEYS[5...], and the campaigns ARGV[5...] from the index KEYS[4].
redis.call('DEL', unpack(KEYS, 5))
if ARGV[5] and type_of(KEYS[4]) == 'zset' then
  redis.call('ZREM', KEYS[4], unpack(ARGV, 5))
end
