-- Takes the lease if it is free or the caller's own, and replaces the fence, so that nothing sent
-- by an earlier holder can apply. Returns 1 if it did. Half of a backup is never taken up.
-- KEYS: state, lease.  ARGV: new fence, owner, lease in ms, configuration revision, format.
local holder = redis.call('GET', KEYS[2])
if holder and holder ~= ARGV[2] then
  return 0
end
if redis.call('HEXISTS', KEYS[1], 'restoring') == 1 then
  return 0
end
if tonumber(redis.call('HGET', KEYS[1], 'format') or 0) > tonumber(ARGV[5]) then
  return 0
end
-- First, or a full server would refuse the rest.
redis.call('DEL', KEYS[2])
redis.call('HSET', KEYS[1], 'fence', ARGV[1], 'format', ARGV[5])
redis.call('SET', KEYS[2], ARGV[2], 'PX', ARGV[3])
return 1
