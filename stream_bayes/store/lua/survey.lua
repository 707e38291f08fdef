-- Reads the stream KEYS[1]'s length, its entries-added, the last id that it gave out and the id of
-- its last entry. Any other key gives nothing. XINFO alone would send whole entries.
if redis.call('TYPE', KEYS[1]).ok ~= 'stream' then return nil end
local reply, info = redis.call('XINFO', 'STREAM', KEYS[1]), {}
for i = 1, #reply, 2 do info[reply[i]] = reply[i + 1] end
local last = info['length'] > 0 and info['last-entry'][1] or '0-0'
return {info['length'], info['entries-added'], info['last-generated-id'], last}
