-- Replaces the entry ARGV[6] of the stream of seen hashes KEYS[4]. A stream cannot change in the
-- middle, so the new one goes at its end. A repeat changes nothing.
-- ARGV[5]: the kind.  ARGV[7]: the time.  ARGV[8]: the hashes.
if #redis.call('XRANGE', KEYS[4], ARGV[6], ARGV[6]) > 0 then
  local sealed = redis.call('HGET', state, 'sealed:' .. ARGV[5])
  redis.call('XADD', KEYS[4], sealed .. '-*', 'at', ARGV[7], 'marks', ARGV[8])
  redis.call('XDEL', KEYS[4], ARGV[6])
end
