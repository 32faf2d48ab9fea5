# A free-form task on a CPU: the model writes each answer, and sees no options. See docs/tasks.md.
description: The quiz is model-written and tiny. This is an illustration, not evidence.
task:
  type: free-form
  fields: [question]
  template: "Q: {question}\nA: {label}"
  max_tokens: 8
sources: {name: model-written-quiz.csv, split: train}
targets: {name: model-written-quiz.csv, split: test}
models: HuggingFaceTB/SmolLM2-135M-Instruct
shots: 4
