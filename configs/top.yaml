# TOP without pretraining. It trains longer than the defaults, with more noise.
data:
  train: ../data/top/train.clean.seq
  dev: ../data/top/eval.clean.seq

model:
  encoder:
    embedding_dropout: 0.35

train:
  epochs: 32
  batch_size: 32

eval:
  every_steps: 1776 # two epochs
