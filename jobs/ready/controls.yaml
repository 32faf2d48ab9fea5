description: Whether pairs help for another reason, such as label balance, the pool's texts or label bias.
sources: [imdb]
targets: [sst2, mr]
models: [openai-community/gpt2-xl, EleutherAI/gpt-j-6b]
counterfactuals:
  # The paper names no model for its counterfactuals. This one is our choice.
  cd: {method: rationale, model: Qwen/Qwen2.5-7B-Instruct, sample: 2000}
methods: [random, balanced, random+unrelated, random+cd+unrelated, random+cd]
pool: [all, cd]
shots: [0, 2, 4, 8]
seeds: [0, 1, 2, 3, 4]
calibration: [batch, contextual, domain]
