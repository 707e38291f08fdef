-- Adds campaigns to the rankings KEYS[4..6].  ARGV[5...]: for each, the scores and then the names.
local scored = {}
for ranking = 1, 3 do
  local key = KEYS[3 + ranking]
  local scores, names = cjson.decode(ARGV[3 + 2 * ranking]), cjson.decode(ARGV[4 + 2 * ranking])
  for row = 1, #names do
    scored[2 * row - 1], scored[2 * row] = scores[row], names[row]
  end
  if type_of(key) ~= 'zset' then redis.call('DEL', key) end
  redis.call('ZADD', key, unpack(scored))
end
