# TOP with a small pretrained encoder: 23M parameters.
data:
  train: ../data/top/train.clean.seq
  dev: ../data/top/eval.clean.seq

model:
  dropout: 0.2
  encoder:
    pretrained: sentence-transformers/all-MiniLM-L6-v2
  span:
    hidden: 256

train:
  epochs: 8
  learning_rate: 2e-3
  encoder_learning_rate: 3e-4
