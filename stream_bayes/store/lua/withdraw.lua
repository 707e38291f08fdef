-- Removes the hashes KEYS[7...], and the campaigns ARGV[5...] from the rankings KEYS[4..6].
redis.call('DEL', unpack(KEYS, 7))
for ranking = 4, 6 do
  if ARGV[5] and type_of(KEYS[ranking]) == 'zset' then
    redis.call('ZREM', KEYS[ranking], unpack(ARGV, 5))
  end
end
