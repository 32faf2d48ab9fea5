# The whole path on two CPU cores: generate counterfactuals, select, evaluate, report.
# Both data files are model-written and model-labelled. The result is an illustration, not evidence.
description: The data is model-written and tiny. This is an illustration, not evidence.
task: sentiment
sources: [model-written-films.csv]
targets: [model-written-shopping.csv]
models: [openai-community/gpt2]
counterfactuals:
  cd:
    method: spans
    model: HuggingFaceTB/SmolLM2-360M-Instruct
    judge: distilbert/distilbert-base-uncased-finetuned-sst-2-english
    guide: distilbert/distilbert-base-uncased-finetuned-sst-2-english
    sample: 8
methods: [random, random+cd]
shots: [2, 4]
seeds: [0, 1, 2, 3, 4]
