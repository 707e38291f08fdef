-- Drops entries up to position ARGV[5] from the stream KEYS[4], and notes the position in the
-- field ARGV[6] of the state hash.
redis.call('XTRIM', KEYS[4], 'MINID', ARGV[5] .. '-1')
redis.call('HSET', state, ARGV[6], ARGV[5])
