-- Sets the field ARGV[5] of the state hash to ARGV[6].
redis.call('HSET', state, ARGV[5], ARGV[6])
