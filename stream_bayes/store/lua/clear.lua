-- Empties the state hash KEYS[1] for a restore, and takes the lease KEYS[2] from whoever has it.
-- No worker can take it back until the restore has ended.  ARGV: as for acquire.
redis.call('DEL', KEYS[1])
redis.call('HSET', KEYS[1], 'fence', ARGV[1], 'format', ARGV[5], 'restoring', 1)
redis.call('SET', KEYS[2], ARGV[2], 'PX', ARGV[3])
return 1
