-- Adds part of a file to the stream KEYS[2] and replaces the import's record in the hash KEYS[1],
-- if the record is still at the place where that part begins. Returns the record.
-- A first part also adds what the import covers to the list KEYS[3] and the hash KEYS[4]. If the
-- list has grown since the import's number was chosen, it changes nothing and returns nil.
-- ARGV: the record's field, its number, the place, the new record, the coverage and its arms (both
-- may be empty), then for each entry the number of its items and the items.
local stored = redis.call('HGET', KEYS[1], ARGV[1])
if ARGV[5] ~= '' then
  if redis.call('LLEN', KEYS[3]) ~= tonumber(ARGV[2]) then
    return nil
  end
  -- Raises, before any write, if the key holds another type.
  redis.call('XLEN', KEYS[2])
  redis.call('HSET', KEYS[4], ARGV[2], ARGV[6])
  redis.call('RPUSH', KEYS[3], ARGV[5])
elseif stored then
  local record = cjson.decode(stored)
  if record.number ~= tonumber(ARGV[2]) or record.sent ~= tonumber(ARGV[3]) then
    return stored
  end
elseif ARGV[3] ~= '0' then
  return redis.error_reply('the record of this import has vanished')
end

local at = 7
while at <= #ARGV do
  local items = tonumber(ARGV[at])
  redis.call('XADD', KEYS[2], '*', unpack(ARGV, at + 1, at + items))
  at = at + items + 1
end
redis.call('HSET', KEYS[1], ARGV[1], ARGV[4])
return ARGV[4]
