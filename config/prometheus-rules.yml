# Example alert rules for the /metrics of `stream-bayes serve`.
groups:
  - name: stream-bayes
    rules:
      - alert: StreamBayesRedisAway
        expr: stream_bayes_redis_up == 0
        for: 1m
        annotations:
          summary: Redis does not answer, so no event is accepted or counted.
      - alert: StreamBayesNoWorker
        expr: stream_bayes_worker_up == 0
        for: 1m
        annotations:
          summary: A partition has no worker, so its posteriors are stale.
      - alert: StreamBayesBehind
        expr: stream_bayes_lag_seconds > 60
        for: 5m
        annotations:
          summary: Events wait over a minute to be counted.
      - alert: StreamBayesLostEntries
        expr: increase(stream_bayes_lost_total[15m]) > 0
        annotations:
          summary: Entries were trimmed or deleted before they were read.
      - alert: StreamBayesRejecting
        expr: delta(stream_bayes_rejected[15m]) > 0.01 * increase(stream_bayes_received_total[15m])
        for: 15m
        annotations:
          summary: Over 1% of messages are rejected. See `stream-bayes rejected list`.
      - alert: StreamBayesSilent
        expr: increase(stream_bayes_received_total[1h]) == 0
        annotations:
          summary: No message has come for an hour.
