-- Replaces some of one metric's hashes whole, so that a reader never sees a mixture and a field
-- that no longer applies is gone. Values stay text throughout: Lua keeps only 14 digits.
-- KEYS[4..6]: the rankings.  KEYS[7...]: the campaigns' hashes, then their variants'.
-- ARGV[5], ARGV[6]: the field names of each kind.  ARGV[7], ARGV[8]: their values, empty where
-- there is none.  ARGV[9]: each campaign's score in each ranking.  ARGV[10...]: the campaigns.
local call, KEYS, ARGV, unpack = redis.call, KEYS, ARGV, unpack
local campaigns = #ARGV - 9

local function write(first, last, names, values)
  local width, fields, at = #names, {}, 0
  for key = first, last do
    local size = 0
    for column = 1, width do
      local value = values[at + column]
      if value ~= '' then
        size = size + 2
        fields[size - 1], fields[size] = names[column], value
      end
    end
    at = at + width
    call('HSET', KEYS[key], unpack(fields, 1, size))
  end
end

for first = 7, #KEYS, 4000 do
  call('DEL', unpack(KEYS, first, math.min(first + 3999, #KEYS)))
end
write(7, 6 + campaigns, cjson.decode(ARGV[5]), cjson.decode(ARGV[7]))
write(7 + campaigns, #KEYS, cjson.decode(ARGV[6]), cjson.decode(ARGV[8]))

local scores, scored = cjson.decode(ARGV[9]), {}
for ranking = 1, 3 do
  for row = 1, campaigns do
    scored[2 * row - 1], scored[2 * row] = scores[3 * row - 3 + ranking], ARGV[9 + row]
  end
  if type_of(KEYS[3 + ranking]) ~= 'zset' then call('DEL', KEYS[3 + ranking]) end
  call('ZADD', KEYS[3 + ranking], unpack(scored))
end
