# The frame paper's model, on a small BiLSTM in place of BERT.
data:
  train: ../data/atis-frames/train.tsv
  dev: ../data/atis-frames/valid.tsv
  # The released files have four malformed rows, two of them in train.tsv.
  skip_bad_rows: 2

model:
  kind: frame
  swap_slots: 0
  encoder:
    embedding: 100
    hidden: 96
    layers: 1
  frame:
    hidden: 96
    global_loss: weighted
    anchors: false

train:
  epochs: 16
  batch_size: 32
  learning_rate: 6e-3
