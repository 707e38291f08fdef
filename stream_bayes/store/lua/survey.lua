-- Reads, for each stream in KEYS: its length, its entries-added, the last id that it gave out and
-- the id of its last entry. Any other key gives nothing. XINFO alone would send whole entries.
local result = {}
for number, stream in ipairs(KEYS) do
  result[number] = {}
  if redis.call('TYPE', stream).ok == 'stream' then
    local reply, info = redis.call('XINFO', 'STREAM', stream), {}
    for i = 1, #reply, 2 do info[reply[i]] = reply[i + 1] end
    local last = info['length'] > 0 and info['last-entry'][1] or '0-0'
    result[number] = {info['length'], info['entries-added'], info['last-generated-id'], last}
  end
end
return result
