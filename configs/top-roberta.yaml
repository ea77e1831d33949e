# TOP with roberta-base: 125M parameters, the most accurate recipe and by far the slowest.
data:
  train: ../data/top/train.clean.seq
  dev: ../data/top/eval.clean.seq

model:
  dropout: 0.2
  encoder:
    pretrained: FacebookAI/roberta-base
  span:
    hidden: 256

train:
  epochs: 5
  learning_rate: 1e-3
  encoder_learning_rate: 7e-5
