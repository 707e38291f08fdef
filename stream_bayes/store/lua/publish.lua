-- Replaces some of one metric's hashes whole, so that a reader never sees a mixture and a field
-- that no longer applies is gone. Values stay text throughout: Lua keeps only 14 digits.
-- KEYS[4]: the index.  KEYS[5...]: the hashes.  ARGV[5]: field names.  ARGV[6]: a line of values
-- for each hash.  ARGV[7...]: the campaigns of the first hashes, which go in the index.
local index, names, scored = KEYS[4], cjson.decode(ARGV[5]), {}
local call, gmatch = redis.call, string.gmatch

local row = 0
for line in gmatch(ARGV[6], '([^\n]*)\n') do
  row = row + 1
  local fields, size, column, mean = {}, 0, 0, '0'
  for value in gmatch(line .. '\t', '([^\t]*)\t') do
    column = column + 1
    if value ~= '' then
      local name = names[column]
      fields[size + 1], fields[size + 2], size = name, value, size + 2
      if name == 'mean' then mean = value end
    end
  end
  call('DEL', KEYS[4 + row])
  call('HSET', KEYS[4 + row], unpack(fields))
  if ARGV[6 + row] then
    scored[2 * row - 1], scored[2 * row] = mean, ARGV[6 + row]
  end
end

if #scored > 0 then
  if type_of(index) ~= 'zset' then call('DEL', index) end
  call('ZADD', index, unpack(scored))
end
