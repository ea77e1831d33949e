# The model of Pasupat et al. (2019) on TOP, at its authors' sizes and without GloVe.
# The files are theirs: TOP without the unsupported requests. TOP's own train.tsv and eval.tsv work too.
data:
  train: ../data/top/train.clean.seq
  dev: ../data/top/eval.clean.seq

model:
  dropout: 0.2
  swap_slots: 0
  encoder:
    min_count: 2
    embedding: 200
    embedding_dropout: 0
    hidden: 164
    layers: 2
    spelling: false
  span:
    hidden: 200
    edges: true
    empty_weight: 0.2 # the authors take 0.4 without edges

train:
  epochs: 12
  batch_size: 64
  learning_rate: 3e-3
  weight_decay: 0.05
