-- Adds part of a file to the stream KEYS[2] and replaces the import's record in the hash KEYS[1],
-- if the record is still at the place where that part begins. Returns the record.
-- ARGV: the record's field, the place, the new record, the payload (may be empty).
local stored = redis.call('HGET', KEYS[1], ARGV[1])
if stored and cjson.decode(stored).sent ~= tonumber(ARGV[2]) then
  return stored
end
if not stored and ARGV[2] ~= '0' then
  return redis.error_reply('the record of this import has vanished')
end
if ARGV[4] ~= '' then
  redis.call('XADD', KEYS[2], '*', 'data', ARGV[4])
end
redis.call('HSET', KEYS[1], ARGV[1], ARGV[3])
return ARGV[3]
