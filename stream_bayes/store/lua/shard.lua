-- Reads the shard KEYS[2] together with its position, the field ARGV[1] of the state hash KEYS[1].
return {redis.call('HGET', KEYS[1], ARGV[1]) or '0', redis.call('GET', KEYS[2])}
