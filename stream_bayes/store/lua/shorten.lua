-- Trims up to about ARGV[6] entries, all before the id ARGV[5], from the stream KEYS[4].
redis.call('XTRIM', KEYS[4], 'MINID', '~', ARGV[5], 'LIMIT', ARGV[6])
