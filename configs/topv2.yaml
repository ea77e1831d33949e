# One model for five of TOPv2's domains, with the defaults.
data:
  train:
    - ../data/topv2/alarm_train.tsv
    - ../data/topv2/event_train.tsv
    - ../data/topv2/navigation_train.tsv
    - ../data/topv2/reminder_train.tsv
    - ../data/topv2/weather_train.tsv
  dev:
    - ../data/topv2/alarm_eval.tsv
    - ../data/topv2/event_eval.tsv
    - ../data/topv2/navigation_eval.tsv
    - ../data/topv2/reminder_eval.tsv
    - ../data/topv2/weather_eval.tsv
