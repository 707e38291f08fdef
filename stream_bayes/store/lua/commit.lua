-- Applies one batch whole and replaces the fence, so that a repeat changes nothing.
-- Checks come first: Redis keeps the writes made before an error.
local log, rejected, source, upkeep = KEYS[4], KEYS[5], KEYS[6], KEYS[7]
local next_fence, progress = ARGV[5], ARGV[6]
local last_entry, keep_rejected_from = ARGV[7], ARGV[8]
local task_id, task = ARGV[9], ARGV[10]
local previous_entry, added = ARGV[11], tonumber(ARGV[12])
local record_id, record_items = ARGV[13], tonumber(ARGV[14])
local first_rejected = 15 + record_items

local function is_gone(entry)
  return #redis.call('XRANGE', source, entry, entry) == 0
end

if last_entry ~= '' and is_gone(last_entry) then
  return 'the last entry of the batch is gone'
end
-- A survey that found the stream new would send the cursor back to its start, over this batch.
if added > 0 and is_gone(previous_entry) then
  local info = redis.call('XINFO', 'STREAM', source)
  for i = 1, #info, 2 do
    if info[i] == 'entries-added' and info[i + 1] < added then
      return 'the stream has been made anew'
    end
  end
end
-- Raises, before any write, if the key holds another type.
redis.call('XLEN', rejected)
redis.call('HLEN', upkeep)

if record_items > 0 then
  redis.call('XADD', log, record_id, unpack(ARGV, 15, first_rejected - 1))
end
if keep_rejected_from ~= '' then
  redis.call('XTRIM', rejected, 'MINID', keep_rejected_from)
end
for i = first_rejected, #ARGV, 3 do
  redis.call('XADD', rejected, '*', 'origin', ARGV[i], 'count', ARGV[i + 1], 'messages', ARGV[i + 2])
end
if task_id ~= '' then
  redis.call('HSET', upkeep, task_id, task)
end
redis.call('HSET', state, 'progress', progress, 'fence', next_fence)
