# ATIS frames with a small pretrained encoder: 23M parameters.
data:
  train: ../data/atis-frames/train.tsv
  dev: ../data/atis-frames/valid.tsv
  # The released files have four malformed rows, two of them in train.tsv.
  skip_bad_rows: 2

model:
  kind: frame
  dropout: 0.2
  swap_slots: 0.5
  encoder:
    pretrained: sentence-transformers/all-MiniLM-L6-v2

train:
  epochs: 12
  batch_size: 32
  learning_rate: 3e-3
  encoder_learning_rate: 2e-4
