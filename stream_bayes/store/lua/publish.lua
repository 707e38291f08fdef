-- Replaces some of one metric's hashes whole, so that a reader never sees a mixture and a field
-- that no longer applies is gone. Values stay text throughout: Lua keeps only 14 digits.
-- KEYS[4]: the index.  KEYS[5...]: the hashes.  ARGV[5]: field names, the mean first.
-- ARGV[6]: every hash's values, empty where there is none.
-- ARGV[7...]: the campaigns of the first hashes, which go in the index.
local index, names, values = KEYS[4], cjson.decode(ARGV[5]), cjson.decode(ARGV[6])
local call, width, fields, scored = redis.call, #names, {}, {}
local KEYS, ARGV, unpack = KEYS, ARGV, unpack

call('DEL', unpack(KEYS, 5))
for row = 1, #KEYS - 4 do
  local start, size = (row - 1) * width, 0
  for column = 1, width do
    local value = values[start + column]
    if value ~= '' then
      size = size + 2
      fields[size - 1], fields[size] = names[column], value
    end
  end
  call('HSET', KEYS[4 + row], unpack(fields, 1, size))
  if ARGV[6 + row] then
    local mean = values[start + 1]
    scored[2 * row - 1], scored[2 * row] = mean ~= '' and mean or '0', ARGV[6 + row]
  end
end

if #scored > 0 then
  if type_of(index) ~= 'zset' then call('DEL', index) end
  call('ZADD', index, unpack(scored))
end
