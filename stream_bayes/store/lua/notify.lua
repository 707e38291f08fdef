-- Sends ARGV[6] on the channel ARGV[5]. A server that forbids it must not stop the publishing.
redis.pcall('PUBLISH', ARGV[5], ARGV[6])
