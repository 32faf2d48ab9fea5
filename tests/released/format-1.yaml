# Wrote format-1/ from the shipped sample, which is model-written. Its logs, status and report were left out,
# and folders and the host in run.json were renamed.
sources: [../../jobs/ready/model-written-films.csv]
targets: [{name: ../../jobs/ready/model-written-shopping.csv, sample: 8}]
models: [{name: openai-community/gpt2, revision: 607a30d783dfa663caf39e06633721c8d4cfcd7e, gpus: 0}]
encoder:
  {name: sentence-transformers/all-MiniLM-L6-v2, revision: 1110a243fdf4706b3f48f1d95db1a4f5529b4d41, gpus: 0}
counterfactuals:
  cd:
    method: spans
    model:
      {name: HuggingFaceTB/SmolLM2-360M-Instruct, revision: a10cc1512eabd3dde888204e902eca88bddb4951, gpus: 0}
    judge: &classifier
      name: distilbert/distilbert-base-uncased-finetuned-sst-2-english
      revision: 714eb0fa89d2f80546fda750413ed43d93601a13
      gpus: 0
    guide: *classifier
    sample: 4
    tries: 1
methods: [random, kate, random+cd]
shots: [0, 2]
seeds: [0, 1]
calibration: [contextual]
