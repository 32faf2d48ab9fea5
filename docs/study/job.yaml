description: Whether contrastive demonstrations from IMDB help a model of 1.7B parameters in other domains.
sources: [imdb]
targets:
  - {name: sst2, sample: 128}
  - {name: amazon, sample: 128}
models: [{name: HuggingFaceTB/SmolLM2-1.7B-Instruct, dtype: bfloat16}]
counterfactuals:
  human: {method: human, data: cad-imdb}
methods: [balanced, random+human]
baseline: balanced
shots: [0, 8]
seeds: [0, 1, 2, 3, 4]
overflow: error
