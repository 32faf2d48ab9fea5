description: Kinds of counterfactual (the paper's Figure 6), with its two steps in both wordings.
sources: [imdb]
targets: [sst2, mr]
models: [EleutherAI/gpt-j-6b]
counterfactuals:
  # The paper names no model for its counterfactuals. This one is our choice.
  cd: {method: rationale, model: Qwen/Qwen2.5-7B-Instruct, sample: 2000}
  # The same two steps in the paper's own words, which ask for the whole text at once.
  literal: {method: rationale-paper, model: Qwen/Qwen2.5-7B-Instruct, sample: 2000}
  prompt: {method: prompt, model: Qwen/Qwen2.5-7B-Instruct, sample: 2000}
  human: {method: human, data: cad-imdb}
methods: [random, random+prompt, random+literal, random+cd, random+human]
shots: [4]
seeds: [0, 1, 2, 3, 4]
