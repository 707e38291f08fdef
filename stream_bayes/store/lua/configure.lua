-- Stores the configuration ARGV[1] as revision ARGV[2]: always if ARGV[3] is 1, else if there is none.
if ARGV[3] == '1' or redis.call('HEXISTS', KEYS[1], 'json') == 0 then
  -- First, or a full server would refuse the rest.
  redis.call('DEL', KEYS[1])
  redis.call('HSET', KEYS[1], 'json', ARGV[1], 'revision', ARGV[2])
end
