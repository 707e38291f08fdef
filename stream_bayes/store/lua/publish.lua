-- Replaces some of one metric's hashes whole, so that a reader never sees a mixture and a field
-- that no longer applies is gone. Values stay text throughout: Lua keeps only 14 digits.
-- KEYS[4...]: the campaigns' hashes, then their variants'.  ARGV[5], ARGV[6]: the field names of
-- each kind.  ARGV[7], ARGV[8]: their values, empty where there is none.  ARGV[9]: how many campaigns.
local call, KEYS, unpack = redis.call, KEYS, unpack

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

for first = 4, #KEYS, 4000 do
  call('DEL', unpack(KEYS, first, math.min(first + 3999, #KEYS)))
end
local last_campaign = 3 + tonumber(ARGV[9])
write(4, last_campaign, cjson.decode(ARGV[5]), cjson.decode(ARGV[7]))
write(last_campaign + 1, #KEYS, cjson.decode(ARGV[6]), cjson.decode(ARGV[8]))
