# A multiple-choice task on a CPU, scored by each option's text and by its letter. See docs/tasks.md.
description: The quiz is model-written and tiny. This is an illustration, not evidence.
task:
  type: multiple-choice
  fields: [question]
  template: "Q: {question}\nA: {label}"
  choices: [A, B, C, D]
sources: {name: model-written-quiz.csv, split: train}
targets: {name: model-written-quiz.csv, split: test}
models: HuggingFaceTB/SmolLM2-135M-Instruct
shots: 4
variants:
  text: {}
  letter: {template: "Q: {question}\n{choices}\nA: {label}"}
