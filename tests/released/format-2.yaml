# Wrote format-2/ from the shipped sample, which is model-written. Its scores are scripted: it pins how prompts
# are stored. Its logs, status and report were left out, and folders and the host in run.json were renamed.
# format-2-prompts.json has the prompts that the engine was given.
sources: [../../jobs/ready/model-written-films.csv]
targets: [{name: ../../jobs/ready/model-written-shopping.csv, sample: 3}]
models:
  - {name: text, engine: "length_engine:LengthEngine", tokenizer: openai-community/gpt2, window: 64}
  - name: chat
    engine: "length_engine:LengthEngine"
    tokenizer: HuggingFaceTB/SmolLM2-135M-Instruct
    window: 110
    chat: true
shots: 4
overflow: [drop, shorten, cut-left]
