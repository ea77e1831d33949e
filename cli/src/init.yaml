# Train with `launcher --config config.yaml`, or queue it with `sbatch train.sbatch config.yaml`.
# Paths are relative to this file. Only data.train and data.dev are required.

run:
  dir: run # Logs, checkpoints, and the model in run/best.

data: # Each takes a path or a list, in any format that `espalier check` reads.
  train: train.jsonl
  dev: dev.jsonl # Chooses the best model, and calibrates its confidence.
  test: test.jsonl # Scored once, with the best model.

model:
  kind: KIND # span, frame or flat
  # A pretrained encoder is more accurate than the default BiLSTM, above all on a small corpus:
  # encoder:
  #   pretrained: sentence-transformers/all-MiniLM-L6-v2
